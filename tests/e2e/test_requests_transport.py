"""`count = requests` under the less usual features of TCP and routing."""

import socket

import pytest

from lab.client import Connection, request_bytes
from lab.network import CONTAINER_LINK, route_via
from lab.waiting import wait_until


def test_the_end_of_the_stream_does_not_end_a_head(net, app, limiter):
    limiter.attach("--port 80 --limit 0/s")
    connection = net.connect()
    connection.send(request_bytes("/smuggled")[:-2])
    connection.socket.shutdown(socket.SHUT_WR)
    with pytest.raises(ConnectionError):
        connection.response()
    wait_until(lambda: app.ended, "the application to let go")
    assert app.begun == []


def test_multipath_tcp_falls_back_and_is_answered(net, limiter):
    listener = net.server.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
    listener.bind(("", 80))
    listener.listen()
    limiter.attach("--port 80 --limit 0/s")
    client = net.client.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
    assert Connection(client, (net.server_address, 80)).statuses(3) == [429] * 3
    assert net.server.counter("MPTcpExtMPCapableSYNRX") == 0


def test_responses_that_leave_by_an_unguarded_interface_harm_nobody(net, nginx, limiter):
    net.join(CONTAINER_LINK, net.server, "eth1", net.client, "eth1")
    route_via(net.server, CONTAINER_LINK, 2)
    for host in (net.client, net.server):
        for device in ("all", "eth0", "eth1"):
            host.sysctl(f"ipv4/conf/{device}/rp_filter", 0)
    limiter.attach("--port 80 --limit 1/h")
    assert net.statuses(3) == [200] * 3
    assert "another interface" in limiter.command("status").stdout

    limiter.interfaces = "eth0 eth1"
    limiter.attach("--port 80 --limit 1/h")
    assert net.connect().statuses(3) == [200, 429, 429]
