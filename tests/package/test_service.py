"""The package under real systemd, on Linux 6.1, with native XDP on virtio-net.

The tests share one guest, and each starts from a running service with RULES and full buckets.
"""

import contextlib
import json
import socket
import threading

import pytest

from lab.application import digest, payload
from lab.certificates import Authority
from lab.client import request_bytes
from lab.fleet import REDIS_ADDRESS, Redis
from lab.manual import example_with
from lab.metrics import Metrics
from lab.network import CLIENT_NETWORKS
from lab.waiting import wait_until
from rig.machine import Machine

pytestmark = pytest.mark.system

FILE = "/etc/xdp429/xdp429.conf"
BULK = payload(8 << 20)
RULES = """
[rule web]
port = 80
path = /limited
limit = 2/h

[rule connections]
port = 8080
count = connections
limit = 2/h

[rule tls]
port = 443
limit = 1/h
tls-cert = /home/certificates/chain.pem
tls-key = /home/certificates/key.pem

[rule dns]
port = 53/udp
limit = 10/h

[rule queue]
port = 80
path = /queued
limit = 5/s
algorithm = leaky-bucket
"""
SITE = b"""
server {
    listen 80; listen [::]:80; listen 8080; listen [::]:8080;
    server_name example.org;
    root /var/www/html;
    keepalive_requests 1000000;
    keepalive_timeout 1h;
    client_max_body_size 0;
    location /uploads/ { root /tmp; dav_methods PUT; create_full_put_path on; }
}
"""


class Service:
    def __init__(self, machine, authority):
        self.machine = machine
        self.authority = authority
        self.run = machine.run
        self.output = machine.output

    def write(self, rules=RULES, settings="interfaces = eth0"):
        self.run(f"cat >{FILE}", input=f"[global]\n{settings}\n{rules}")

    def follow(self, example):
        return self.output("\n".join(example.commands()).replace("sudo ", ""))

    def show(self, name):
        return self.output(f"systemctl show --value -p {name} xdp429")

    def status(self):
        return json.loads(self.run("xdp429 status --json", check=False).stdout)

    def modes(self):
        return {each["name"]: each["mode"] for each in self.status()["interfaces"]}

    def metrics(self):
        return Metrics(self.output("curl -sS 127.0.0.1:9429/metrics"))

    def program(self):
        """The number of eth0's XDP program, if the driver runs one."""
        link, = json.loads(self.output("ip -json link show eth0"))
        return link["xdp"]["prog"]["id"] if link.get("xdp", {}).get("mode") == 1 else None

    def wait_for_new_agent(self, old):
        wait_until(lambda: self.show("MainPID") not in (old, "0")
                   and self.show("SubState") == "running", "another agent")

    def tls_status(self, client):
        """Spends the client's one connection, which nothing listens for, and makes another."""
        with pytest.raises(ConnectionRefusedError):
            self.machine.connect(443, client)
        connection = self.machine.connect(443, client)
        return connection.start_tls(self.authority.context(), "example.org").request().status


@pytest.fixture(scope="module")
def installed(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vm")
    authority = Authority(folder)
    pair = authority.issue()
    files = {"/etc/nginx/conf.d/site.conf": SITE, "/var/www/html/bulk": BULK,
             "/home/certificates/chain.pem": pair.chain.read_bytes(),
             "/home/certificates/key.pem": pair.key.read_bytes(),
             **{f"/var/www/html/{name}": b"ok" for name in ("index.html", "limited", "queued")}}
    with contextlib.closing(Machine(folder, deb, files)) as machine:
        machine.run("chown -R www-data /home/certificates; chmod -R go= /home/certificates")
        machine.run("apt-get -qq install /root/xdp429.deb")
        yield Service(machine, authority)


@pytest.fixture
def service(installed):
    installed.write()
    installed.run("systemctl enable --now xdp429; systemctl reload xdp429")
    installed.run(f"xdp429 reset {' '.join(CLIENT_NETWORKS.values())}")
    yield installed
    print(installed.output("journalctl -n 40 -u xdp429 -u xdp429-detach"))


@pytest.fixture
def net(service, request):
    service.machine.use_family(getattr(request, "param", 4))
    return service.machine


both_families = pytest.mark.parametrize("net", [4, 6], indirect=True)


@contextlib.contextmanager
def no_gap(net):
    """Throughout, a spliced connection and new ones are refused, and an honest one is served."""
    spliced, honest = net.connect(client=20), net.connect(client=21)
    assert spliced.statuses(3, "/limited") == [200, 200, 429]
    assert net.statuses(2, port=8080, client=20) == [200, 200]
    seen, done = [], threading.Event()

    def watch():
        try:
            while not done.wait(0.02):
                seen.append((spliced.request("/limited").status, honest.request().status,
                             net.get("/limited", client=20).status))
        except (OSError, EOFError) as error:
            seen.append(error)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert set(seen) == {(429, 200, 429)}
    assert spliced.request().body == b"ok"
    assert net.get(port=8080, client=20).status == 429


def test_installing_limits_nothing(installed):
    assert installed.output("uname -r").startswith("6.1.")
    assert not installed.run("command -v cc clang bpftool", check=False).stdout
    assert (installed.show("ActiveState"), installed.show("UnitFileState")) == (
        "inactive", "disabled")
    assert not installed.status()["attached"]
    assert "ok: 0 rules" in installed.output("xdp429 check")
    assert installed.output("systemd-analyze verify --man=no xdp429.service 2>&1") == ""


def test_the_install_page_guards_the_server(installed):
    installed.run(f"cat >{FILE}", input=example_with("[rule", "ini", "install").text)
    assert "eth0, mode xdp" in installed.follow(example_with("enable", "sh", "install"))
    statuses = installed.machine.connect().statuses(200)
    assert statuses[:100] == [200] * 100 and 429 in statuses
    assert "limited client=" in installed.follow(example_with("journal", "sh", "troubleshooting"))


def test_start_returns_once_the_limits_and_the_agent_are_ready(service):
    service.run("systemctl stop xdp429; systemctl start xdp429; curl -fsS 127.0.0.1:9429/metrics")
    assert service.modes() == {"eth0": "xdp"}
    assert service.program()


@both_families
@pytest.mark.parametrize("mode", ["xdp", "tc"])
def test_a_spliced_connection_carries_bulk_data_intact(service, net, mode):
    service.write(settings=f"interfaces = eth0\nmode = {mode}")
    service.run("systemctl reload xdp429")
    assert service.modes() == {"eth0": mode}
    connection = net.connect()
    assert connection.statuses(4, "/limited") == [200, 200, 429, 429]
    assert digest(connection.request("/bulk").body) == digest(BULK)
    assert connection.request("/limited", headers={"Cookie": "c" * 5000}).status == 429

    connection = net.connect()
    assert connection.request("/limited").status == 429
    assert connection.request("/uploads/bulk", "PUT", body=BULK).status in (201, 204)
    assert connection.request("/limited").json()["rule"] == "web"
    assert digest(connection.request("/uploads/bulk").body) == digest(BULK)
    assert connection.exchange(request_bytes("/limited", "POST", body=BULK[:1 << 20])).status == 429
    assert net.client.counter("TcpInCsumErrors") == 0
    assert service.output("nstat -asz TcpInCsumErrors").split()[2] == "0"


@both_families
def test_the_responder_answers_refused_connections(service, net):
    before = service.metrics().total("xdp429_responder_replies_total")
    assert net.statuses(3, port=8080) == [200, 200, 429]
    assert service.tls_status(client=1) == 429
    assert service.metrics().total("xdp429_responder_replies_total") == before + 2
    assert net.client.counter("TcpInCsumErrors") == 0


def test_the_agent_returns_queued_requests(service, net):
    assert net.connect().statuses(5, "/queued") == [200] * 5
    assert service.metrics().decisions("queue")["delay"] > 0
    assert service.metrics().total("xdp429_queue_drops_total") == 0


def test_a_flood_is_dropped_by_the_driver(service, net):
    def driver_drops():
        return int(service.output("ethtool -S eth0 | grep -m1 xdp_drops").split()[-1])

    before = driver_drops()
    with net.client_socket(socket.SOCK_DGRAM) as flood:
        for _ in range(50):
            for _ in range(100):
                flood.sendto(b"x", (net.server_address, 53))
            assert net.get(client=2).status == 200
    assert driver_drops() - before == 5000 - 10


def test_the_workers_have_no_privileges(service):
    service.follow(example_with("tmpfiles", "sh", "decisions"))
    service.write(settings="interfaces = eth0\ndecisions = /run/xdp429-decisions/ask")
    service.run("systemctl reload xdp429")
    ask = "runuser -u {} -- curl -fsS --unix-socket /run/xdp429-decisions/ask localhost/health"
    wait_until(lambda: not service.run(ask.format("www-data"), check=False).returncode, "a socket")
    assert service.run(ask.format("nobody"), check=False).returncode
    for name in ("respond", "observe", "decide"):
        worker = service.output(f"pgrep -n -x xdp429-{name}")
        assert service.output(f"ps -o user= {worker}") == "xdp429"
        assert service.output(f"grep CapPrm /proc/{worker}/status").split()[1] == "0" * 16


def test_the_hardened_agent_joins_a_fleet(service, net, tmp_path_factory):
    Redis(net.router, tmp_path_factory.mktemp("t")).start("--requirepass", "secret")
    service.run(f"echo {REDIS_ADDRESS} redis >>/etc/hosts; echo secret >/root/password")
    service.write("[rule web]\nport = 80\nlimit = 2/h\nscope = fleet",
                  "interfaces = eth0\nfleet = redis://redis\nfleet-password-file = /root/password")
    service.run("systemctl reload xdp429")
    wait_until(lambda: service.metrics().total("xdp429_fleet_up"), "the fleet")


@pytest.mark.parametrize("user", ["nobody", "xdp429"])
def test_pins_and_state_are_closed_to_other_users(service, user):
    for folder in ("/sys/fs/bpf/xdp429", "/var/lib/xdp429", "/run/xdp429"):
        assert "Permission denied" in service.run(f"runuser -u {user} -- ls {folder}", False).stderr


def test_reload_applies_the_file_or_nothing(service, net):
    with no_gap(net):
        service.write(RULES.replace("5/s", "6/s"))
        assert service.status()["differs-from-file"]
        service.run("systemctl reload xdp429")
        assert not service.status()["differs-from-file"]
        service.write("[rule web]\nport = 80\nlimit = lots")
        assert service.run("systemctl reload xdp429", check=False).returncode
    assert service.show("ActiveState") == "active"


def test_a_crash_changes_nothing(service, net):
    service.run("xdp429 set dns --limit 77/h")
    agent, program = service.show("MainPID"), service.program()
    with no_gap(net):
        service.run(f"kill -9 {agent}")
        service.wait_for_new_agent(agent)
    assert service.program() == program
    assert "77/h" in service.output("xdp429 rules")
    assert service.tls_status(client=1) == 429


def test_a_restart_applies_the_file_with_no_gap(service, net):
    service.write(RULES.replace("10/h", "88/h"))
    with no_gap(net):
        service.run("systemctl restart xdp429")
    assert "88/h" in service.output("xdp429 rules")


def test_a_restart_with_a_broken_file_fails_and_returns_to_the_old_rules(service, net):
    agent = service.show("MainPID")
    service.write("[rule web]\nport = 80\nlimit = lots")
    with no_gap(net):
        assert service.run("systemctl restart xdp429", check=False).returncode
        service.wait_for_new_agent(agent)
    assert f"{FILE}:5" in service.output("journalctl -n 30 -u xdp429")


def test_an_upgrade_of_the_package_leaves_no_gap(service, net):
    agent, program = service.show("MainPID"), service.program()
    with no_gap(net):
        service.run("dpkg -i /root/xdp429.deb")
    assert service.program() not in (program, None)
    assert service.show("MainPID") not in (agent, "0")
    assert service.tls_status(client=1) == 429


@pytest.mark.parametrize("command", [
    "systemctl stop xdp429",
    "kill -9 $(systemctl show --value -p MainPID xdp429); sleep 1; systemctl stop xdp429",
    "xdp429 detach"])
def test_stopping_lifts_the_limits(service, net, command):
    assert net.statuses(3, "/limited") == [200, 200, 429]
    service.run(command)
    wait_until(lambda: not service.output("systemctl list-units --no-legend --state=active,"
                                          "activating,deactivating 'xdp429*'"), "both units")
    assert net.statuses(3, "/limited") == [200] * 3
    assert not service.program()
    assert "xdp429" not in service.output("ip link; tc filter show dev eth0 egress; ls /sys/fs/bpf")


def test_an_interface_is_guarded_when_it_appears_and_when_it_is_made_anew(service, net):
    service.write(settings="interfaces = eth0, late0")
    service.run("systemctl restart xdp429")
    assert service.modes()["late0"] == "absent"
    for _ in range(2):
        service.run("ip link add late0 type veth")
        wait_until(lambda: service.modes()["late0"] == "tc", "late0 to be guarded")
        service.run("ip link delete late0")

    program = service.program()
    service.run("cd /sys/class/net/eth0/device; card=$(basename $(pwd -P));"
                "cd $(readlink -f driver); echo $card >unbind; echo $card >bind")
    wait_until(lambda: service.run("ip route get 198.51.100.1", check=False).stdout, "a route")
    wait_until(lambda: service.program() == program, "eth0 to be guarded")
    assert net.statuses(3, "/limited") == [200, 200, 429]


def test_what_commands_made_survives_a_reboot(service, net):
    banned, timed, allowed, member = (net.address(client) for client in range(31, 35))
    service.run(f"xdp429 ban {banned}; xdp429 ban {timed} --for 1h; xdp429 allow {allowed};"
                f"xdp429 plan paid --rule web --limit 4/h; xdp429 join paid {member}")
    net.reboot()
    assert service.modes() == {"eth0": "xdp"}
    assert net.is_dropped(client=banned) and net.is_dropped(client=timed)
    for client, admitted in ((1, 2), (member, 4), (allowed, 5)):
        assert net.statuses(5, "/limited", client=client).count(200) == admitted
    left = {entry["client"]: entry["seconds-left"]
            for entry in json.loads(service.output("xdp429 lists --json"))}
    assert 3000 < left[timed] < 3600


def test_removing_the_package_lifts_the_limits_and_purging_leaves_nothing(service, net):
    assert net.statuses(3, "/limited") == [200, 200, 429]
    service.run("dpkg --remove xdp429")
    assert net.statuses(3, "/limited") == [200] * 3
    service.run("dpkg --purge xdp429")
    assert not service.output("find /etc /lib/ /usr /var/lib /sys/fs/bpf -name '*xdp429*'"
                              " -not -path '/etc/tmpfiles.d/*'")
