"""An application in the test's own process, for what nginx cannot be made to do.

/download/SIZE   payload(SIZE)
/stream/SIZE     half of payload(SIZE), and the rest once `resume` is set
/held            nothing until `resume` is set
/echo            the request's body
/upgrade         101, then an echo of every byte; so does CONNECT, with 200, for port 443 alone
anything else    digest(the request's body)

`routes` adds paths: {"/path": lambda handler, body: handler.reply(b"text")}.
"""

import contextlib
import hashlib
import http.server
import random
import socket
import threading

from .waiting import PATIENCE


def payload(size):
    return random.Random(size).randbytes(size)


def digest(data):
    return hashlib.sha256(data).hexdigest().encode()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.accepted.append(self.connection)
        with contextlib.suppress(OSError, EOFError):
            super().handle()
        self.server.ended.append(self.connection)

    def serve(self):
        self.server.begun.append(f"{self.command} {self.path}")
        body = self.read_body()
        self.server.requests.append(f"{self.command} {self.path}")
        match self.path.split("/")[1:]:
            case _ if self.path in self.server.routes:
                self.server.routes[self.path](self, body)
            case _ if self.command == "CONNECT":
                self.tunnel(200) if self.path.endswith(":443") else self.reply(b"", 403)
            case ["upgrade"]:
                self.tunnel(101)
            case ["download", size]:
                self.reply(payload(int(size)))
            case ["stream", size]:
                self.stream(payload(int(size)))
            case ["held"]:
                self.server.resume.wait(PATIENCE)
                self.reply(b"held")
            case ["echo"]:
                self.reply(body)
            case _:
                self.reply(digest(body))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_OPTIONS = do_CONNECT = serve

    def read_exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise EOFError
        return data

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.read_exactly(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline().split(b";")[0] or b"1", 16):
            body += self.read_exactly(size + 2)[:-2]
        while self.rfile.readline().strip():
            pass
        return body

    def head(self, size, status=200):
        return b"HTTP/1.1 %d Done\r\nContent-Length: %d\r\n\r\n" % (status, size)

    def reply(self, body, status=200):
        self.wfile.write(self.head(len(body), status) + (b"" if self.command == "HEAD" else body))

    def stream(self, body):
        self.wfile.write(self.head(len(body)) + body[:len(body) // 2])
        self.server.resume.wait(PATIENCE)
        self.wfile.write(body[len(body) // 2:])

    def tunnel(self, status):
        upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n" if status == 101 else b""
        self.wfile.write(b"HTTP/1.1 %d Go on\r\n%s\r\n" % (status, upgrade))
        self.close_connection = True
        while data := self.rfile.read1(1 << 16):
            self.wfile.write(data)


class Application(http.server.ThreadingHTTPServer):
    """Listens on both families."""

    address_family = socket.AF_INET6
    request_queue_size = 128

    def __init__(self, host, port=80):
        self.routes = {}
        self.resume = threading.Event()
        self.begun = []  # "GET /path" for each head read
        self.requests = []  # the same, once the body was read too
        self.accepted = []
        self.ended = []
        with host.entered():
            super().__init__(("::", port), Handler)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # The base class would look up the host's name.
        self.socket.bind(self.server_address)

    def close(self):
        self.resume.set()
        self.shutdown()
        for connection in self.accepted:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
