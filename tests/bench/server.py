"""A server that keeps to one CPU, so that all of its work can be added up."""

import contextlib
import os
import time

import wrk
from lab.cpus import on_cpu
from lab.network import SERVER_LINK, link_address
from lab.nginx import Nginx
from lab.waiting import wait_until
from processes import cpu_seconds, kernel_threads
from session import CLIENT_CPU, SERVER_CPU

WRK_ADDRESS = link_address(4, SERVER_LINK, 2)
RUN_SECONDS = 0.35
POLL_NS = 200_000

# `return` would answer before limit_req is asked. This is nginx's cheapest content.
CONTENT = "location / { empty_gif; }"
HAPROXY = """
global
    nbthread 1
    maxconn 1000
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen web
    bind :80
    stick-table type ip size 128k expire 10s store http_req_rate(1s)
    http-request track-sc0 src
    acl over sc_http_req_rate(0) gt {per_second}
    http-request return status 429 content-type text/plain string "Too many requests" if over
    {backend}
"""


def set_device(host, **settings):
    writes = (f"echo {value} >/sys/class/net/eth0/{name}" for name, value in settings.items())
    host.run("unshare", "--mount", "sh", "-c", " && ".join(["mount -t sysfs sysfs /sys", *writes]))


def receive_on(host, cpu):
    """A veth receives in its sender's time. This gives that work a thread, and returns it."""
    before = kernel_threads("napi/eth0")
    # A veth skips its queue when the sender offloads segmentation.
    host.run("ethtool", "--offload", "eth0", "gro", "on", "tso", "off")
    set_device(host, threaded=1)
    (thread,) = kernel_threads("napi/eth0") - before
    os.sched_setaffinity(thread, {cpu})
    return thread


class Server:
    """The methods that start something on it return the server."""

    def __init__(self, session):
        self._session = session
        self.net = session.network()
        self.client_thread = receive_on(self.net.client, CLIENT_CPU)
        self._pids = [receive_on(self.net.server, SERVER_CPU)]
        self.limiter = None

    def polled(self):
        """Both ends look for packets on a timer, as with a NIC that moderates its interrupts.

        Otherwise the server pays for waking the client, and for being woken. In a virtual machine
        that costs as much as a request, and how often it happens depends on which side is ahead.
        """
        for host in (self.net.client, self.net.server):
            set_device(host, gro_flush_timeout=POLL_NS, napi_defer_hard_irqs=100)
        return self

    def nginx(self, server=CONTENT, http="", port=80):
        with on_cpu(SERVER_CPU):
            nginx = Nginx(self.net.server, self._session.new_path(), [port],
                          f"access_log off; {server}", http)
        self._pids.append(nginx.process.pid)
        return self

    def limit_req(self, per_second, server=CONTENT, http="", key="$binary_remote_addr", **options):
        return self.nginx(f"limit_req zone=web burst={per_second} nodelay; {server}",
                          f"limit_req_zone {key} zone=web:16m rate={per_second}r/s;"
                          f" limit_req_status 429; limit_req_log_level info; {http}", **options)

    def haproxy(self, per_second, backend="http-request return status 200"):
        file = self._session.file(HAPROXY.format(per_second=per_second, backend=backend))
        with on_cpu(SERVER_CPU):
            self._pids.append(self.net.server.spawn("haproxy", "-q", "-db", "-f", file).pid)
        wait_until(lambda: ":0050 " in self.net.server.proc("tcp"), "HAProxy to listen")
        return self

    def xdp429(self, rules, settings=""):
        self.limiter = self._session.limiter(self.net)
        with on_cpu(SERVER_CPU):
            self.limiter.run(rules=rules, settings=settings)
        self._pids.append(self.limiter.process.pid)
        return self

    def cpu_seconds(self):
        return cpu_seconds(self._pids)

    def load(self, url=None, arguments=(), host=None):
        """Returns wrk's report, and the server's CPU seconds."""
        before = self.cpu_seconds()
        with wrk.running(host or self.net.client, url or self.net.url(), arguments) as report:
            time.sleep(RUN_SECONDS)
        return report, self.cpu_seconds() - before

    def decisions(self, verdict):
        return self.limiter.metrics().total("xdp429_decisions_total", verdict=verdict)

    @contextlib.contextmanager
    def _counting(self, verdict):
        """Checks that xdp429, if it is here, judged as many requests as wrk had answered."""
        answered = []
        before = self.limiter and self.decisions(verdict)
        yield answered.append
        assert not self.limiter or self.decisions(verdict) - before >= sum(answered), \
            f"xdp429 did not {verdict} {sum(answered)} requests"

    def admitted_cost(self, *arguments, **options):
        """Microseconds of CPU for each response, all of which must be successes."""
        with self._counting("pass") as expect:
            report, seconds = self.load(*arguments, **options)
            expect(report.responses)
        assert report.responses and not report.refusals and not report.errors, report.text
        return seconds / report.responses * 1e6

    def refused_cost(self, **options):
        """The same for 429s. The limit must be so low that hardly any request is admitted."""
        with self._counting("reject") as expect:
            report, seconds = self.load(**options)
            expect(report.refusals)
        assert report.responses - 10 < report.refusals > 100 and not report.errors, report.text
        assert 429 in self.net.statuses(4, client=WRK_ADDRESS), "the refusals are not 429s"
        return seconds / report.responses * 1e6
