"""An HTTP/1 client that hides nothing: it never retries, reconnects or skips a stray byte."""

import dataclasses
import json
import re
import select
import socket

from .waiting import PATIENCE


def request_bytes(path="/", method="GET", headers=None, body=b"", host="example.org"):
    """Headers are a dict, or a list of pairs."""
    fields = [("Host", host), *(headers.items() if isinstance(headers, dict) else headers or [])]
    if body:
        fields.append(("Content-Length", len(body)))
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields)]
    return "\r\n".join([*lines, "", ""]).encode() + body


def chunked(*chunks):
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


@dataclasses.dataclass
class Response:
    status: int
    headers: dict  # by lower-case name
    body: bytes = dataclasses.field(repr=False)
    head: bytes = dataclasses.field(repr=False)

    @property
    def retry_after(self):
        return int(self.headers["retry-after"])

    def json(self):
        return json.loads(self.body)


class Connection:
    """Reading past the end raises EOFError; a reset raises ConnectionError."""

    def __init__(self, unconnected, address, timeout=None):
        self.socket = unconnected
        self._unread = bytearray()
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(timeout or PATIENCE)
        self.socket.connect(address)
        self.socket.settimeout(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def start_tls(self, context, server_name):
        self.socket = context.wrap_socket(self.socket, server_hostname=server_name)
        return self

    def send(self, data):
        self.socket.sendall(data)

    def request(self, path="/", method="GET", **request):
        return self.exchange(request_bytes(path, method, **request), method)

    def exchange(self, data, method="GET"):
        self.send(data)
        return self.response(method)

    def statuses(self, count, path="/", **request):
        return [self.request(path, **request).status for _ in range(count)]

    def response(self, method="GET"):
        """For HEAD and CONNECT, and for an interim response, only the head is read."""
        head = self.read_through(b"\r\n\r\n")
        status_line, *lines = head.decode("latin-1").split("\r\n")[:-2]
        assert re.match(r"HTTP/1\.[01] \d{3} ", status_line), f"not a response: {head[:200]}"
        status = int(status_line.split()[1])
        fields = (line.split(":", 1) for line in lines)
        headers = {name.lower(): value.strip() for name, value in fields}
        tunnel = method == "CONNECT" and status == 200
        bodiless = method == "HEAD" or tunnel or status < 200 or status in (204, 304)
        return Response(status, headers, b"" if bodiless else self._body(headers), head)

    def _body(self, headers):
        if "content-length" in headers:
            return self.read(int(headers["content-length"]))
        if headers.get("transfer-encoding") != "chunked":
            return self.read_to_end()
        body = b""
        while size := int(self.read_through(b"\r\n"), 16):
            body += self.read(size + 2)[:-2]
        self.read_through(b"\r\n")
        return body

    def _receive(self):
        if not (data := self.socket.recv(1 << 16)):
            raise EOFError(f"closed with {bytes(self._unread[:200])} unread")
        self._unread += data

    def read(self, size):
        while len(self._unread) < size:
            self._receive()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def read_through(self, ending):
        while ending not in self._unread:
            self._receive()
        return self.read(self._unread.index(ending) + len(ending))

    def read_to_end(self, or_reset=False):
        try:
            while True:
                self._receive()
        except (EOFError, ConnectionError) if or_reset else EOFError:
            return self.read(len(self._unread))

    def is_silent(self, seconds=0.3):
        """Whether neither data, nor an end, nor a reset arrives."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return not self._unread and not poller.poll(seconds * 1000)
