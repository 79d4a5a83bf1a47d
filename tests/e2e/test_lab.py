"""With no limiter, the lab delivers everything; so what other tests miss, the limiter took."""

import socket

import pytest

from lab import conditions
from lab.application import digest, payload
from lab.nginx import Nginx
from lab.packets import ACK, SYN, TCP, UDP, Path
from lab.variants import each_family
from lab.waiting import PATIENCE


@each_family
def test_nginx_behind_dnat_counts_what_reaches_it(net, folder):
    nginx = Nginx(conditions.publish_container(net), folder / "nginx", ports=[8080])
    assert net.connect().statuses(2, "/a") == [200, 200]
    assert net.curl(net.url("/b"), client=2).stdout == "ok\n"
    assert nginx.requests() == ["GET /a", "GET /a", "GET /b"]
    assert nginx.connections() == 2
    assert net.is_dropped(port=81)


@each_family
@pytest.mark.router
def test_transfers_survive_loss_without_offloads(net, app):
    conditions.set_offloads(net, False)
    connection = net.connect()
    conditions.lose(net.router, 5)
    assert connection.request("/download/300000").body == payload(300000)
    assert connection.request("/", "POST", body=payload(99999)).body == digest(payload(99999))
    assert conditions.dropped(net.router) > 0


@each_family
def test_the_stack_accepts_built_packets(net, wire):
    path = Path(net.address(), net.server_address)
    net.server_socket(80)
    receiver = net.server_socket(53, socket.SOCK_DGRAM)
    wire.send(*path.fragments(UDP, path.udp(4000, 53, b"x" * 99), cut=16))
    wire.send(path.ip_with_options(TCP, path.tcp(4000, 80), count=2))
    assert receiver.recv(100) == b"x" * 99
    assert next(wire.segments(PATIENCE)).flags == SYN | ACK
