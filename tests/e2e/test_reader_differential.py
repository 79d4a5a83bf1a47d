"""The reader and a real nginx read the same generated streams, and must agree."""

import contextlib
import pathlib
import random
import re
import socket
import subprocess

import pytest

from lab.nginx import Nginx

ROOT = pathlib.Path(__file__).resolve().parents[2]
DRIVER = "build/tests/reader/driver"

METHODS = ["POST", "PUT", "DELETE", "GET", "M-SEARCH"]
HOSTS = ["example.org", "api.example.org", "a.b.example.org", "example.org.uk", "[::1]"]
PATHS = ["/login", "/a", "/a/b", "/a/login"]
KEYS = ["abc", "ABC", "0123456789abcdef0123"]
PLACES = ["header", "cookie", "query"]
QUESTIONS = ([("method", each) for each in METHODS] + [("path", each) for each in PATHS]
             + [("host", each) for each in [*HOSTS, "*.example.org"]]
             + [(place, key) for place in PLACES for key in KEYS])

FIELDS = {"method": "$request_method", "host": "$host", "header": "$http_key",
          "cookie": "$cookie_key", "query": "$arg_key", "path": "$uri"}
ECHO = 'location / { return 200 "<<' + r"\t".join(FIELDS.values()) + '>>"; }'

SEGMENTS = ["a", "a", "b", "login", "LOGIN", "login-help", "%6cogin", "%61", ".", "x/..", "...",
            "x/%2e%2E", "%256cogin", "x" * 100]
DOUBTFUL_SEGMENTS = ["", "..", "..", "%2f", "a%2F..", "a\\b", "a;b", "..;", ";%2f..", "%2e"]
LOOKALIKE = b"GET /login HTTP/1.1\r\nHost: example.org\r\nContent-Length: 99\r\n\r\n"
DAMAGE = [b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b":", b";", b",", b"0", b"%", b"/", b"\x16",
          b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"0\r\n\r\n", b""]


class Generator:
    """Streams that nginx serves in full. Doubtful ones have paths that servers disagree on."""

    def __init__(self, seed, doubtful):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.segments = SEGMENTS + (DOUBTFUL_SEGMENTS if doubtful else [])

    def some(self, make, most):
        return [make() for _ in range(self.random.randint(0, most))]

    def any_case(self, text):
        return "".join(self.pick((letter.lower(), letter.upper())) for letter in text)

    def host(self):
        name = self.any_case(self.pick(HOSTS))
        return name + self.pick(["", ":80"] + ([] if "[" in name else [".", ".:8080"]))

    def pairs(self, separator):
        others = ["a=1", "xkey=abc", "key2=abc", "b=key=abc", "pad=" + "p" * 300]
        pairs = self.some(lambda: self.pick(others), 2)
        pairs += self.some(lambda: "key=" + self.pick(KEYS), 1)
        self.random.shuffle(pairs)
        return separator.join(pairs)

    def target(self):
        origin = self.pick(["", "", "", f"{self.any_case('http')}://{self.host()}"])
        segments = self.some(lambda: self.pick(self.segments), 4)
        path = self.pick(["/", "/", "//"]) + "/".join(segments)
        return origin + path + self.pick(["", "/", "?" + self.pairs("&"), "?/../login", "#/login"])

    def data(self):
        return self.pick([b"x", LOOKALIKE, b"0\r\n\r\n", self.random.randbytes(2500)])

    def chunk(self):
        data = self.data()
        size = self.pick(["{:x}", "{:X}", "{:08x}", "{:x};a=b", "{:x} "]).format(len(data))
        return size.encode() + b"\r\n" + data + b"\r\n"

    def body(self):
        """Its headers and its bytes."""
        data = self.data()
        chunks = b"".join(self.some(self.chunk, 3))
        trailers = self.pick([b"", b"Content-Length: 5\r\nA: b\r\n"])
        return self.pick([
            ([], b""),
            ([("Content-Length", "0")], b""),
            ([("Content-Length", self.pick(["", "00"]) + str(len(data)))], data),
            ([("Transfer-Encoding", self.any_case("chunked"))],
             chunks + b"0\r\n" + trailers + b"\r\n"),
        ])

    def dull_header(self):
        return self.pick([
            ("Accept", "*/*"), ("Accept-Language", "en"), ("X-Content-Length", "7"), ("A", ""),
            ("Content-Lengths", "7"), ("Transfer", "chunked"), ("Connection", "keep-alive"),
            ("X-Note", "Content-Length: 7"), ("X-Tab", "a\tb"), ("Keys", "abc"),
            ("X-Pad", "p" * self.random.randrange(3000)),
        ])

    def request(self):
        headers, body = self.body()
        headers += [("Host", self.host()), *self.some(self.dull_header, 6)]
        headers += self.some(lambda: ("Key", self.pick(KEYS)), 1)
        headers += self.some(lambda: ("Cookie", self.pairs("; ")), 1)
        self.random.shuffle(headers)

        def blanks():
            return self.pick(["", "", " ", "   "])

        lines = self.some(str, 1)
        lines.append(f"{self.pick(METHODS)} {blanks()}{self.target()} {blanks()}HTTP/1.1{blanks()}")
        lines += [f"{self.any_case(name)}:{blanks()}{value}{blanks()}" for name, value in headers]
        ends = self.pick([["\r\n"], ["\r\n"], ["\r\n", "\n"]])
        return "".join(line + self.pick(ends) for line in [*lines, ""]).encode() + body

    def stream(self):
        return b"".join([self.request(), *self.some(self.request, 4)])

    def damaged_stream(self):
        """The damage falls near a line's end or a colon, where it is likeliest to matter."""
        stream = self.stream()
        for _ in range(self.random.randint(1, 2)):
            at = self.pick([0] + [found.start() for found in re.finditer(b"[\n: ]", stream)])
            at = max(0, at + self.random.randint(-2, 2))
            stream = stream[:at] + self.pick(DAMAGE) + stream[at + self.random.randint(0, 1):]
        return stream

    def segments_in_hex(self, stream):
        cuts = self.random.sample(range(len(stream)), min(len(stream), self.pick([0, 3, 40, 900])))
        cuts = [0, *sorted(cuts), len(stream)]
        return " ".join(stream[start:end].hex() for start, end in zip(cuts, cuts[1:]))


def is_true_of(seen, kind, text):
    if kind == "path":
        return (seen["path"].lower() + "/").startswith(text + "/")
    if text.startswith("*"):
        return seen["host"].endswith(text[1:])
    return seen[kind] == text


@pytest.fixture
def served_by_nginx(net, folder):
    """For each request of a stream that nginx serves, the questions that are true of it."""
    path = folder / "echo"
    Nginx(net.server, folder / "nginx", server=f"listen unix:{path}; {ECHO}")

    def serve(stream):
        received = b""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30)
            connection.connect(str(path))
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.sendall(stream)
                connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionResetError):
                while more := connection.recv(65536):
                    received += more
        echoes = re.findall("<<(.*?)>>", received.decode("latin-1"), re.DOTALL)
        requests = [dict(zip(FIELDS, echo.split("\t"))) for echo in echoes]
        return [{each for each in QUESTIONS if is_true_of(seen, *each)} for seen in requests]

    return serve


def read(generator, streams):
    """For each stream: the same for the requests that the reader finds, and how it ended."""
    subprocess.run(["flock", "Makefile", "make", "--silent", DRIVER], cwd=ROOT, check=True)
    output = subprocess.run(
        [ROOT / DRIVER, *map("=".join, QUESTIONS)], check=True, text=True, capture_output=True,
        input="".join(generator.segments_in_hex(stream) + "\n" for stream in streams)).stdout
    assert len(output.splitlines()) == len(streams)
    for *words, end in map(str.split, output.splitlines()):
        yield [{each for each, digit in zip(QUESTIONS, word) if digit == "1"}
               for word in words], end


def test_it_finds_exactly_the_requests_that_nginx_serves(served_by_nginx):
    generator = Generator(seed=1, doubtful=False)
    streams = [generator.stream() for _ in range(500)]
    answered = set()
    for stream, (found, end) in zip(streams, read(generator, streams)):
        assert (found, end) == (served_by_nginx(stream), "boundary"), stream
        answered = answered.union(*found)
    assert answered == set(QUESTIONS)


def test_no_spelling_of_a_path_that_nginx_routes_is_missed(served_by_nginx):
    generator = Generator(seed=2, doubtful=True)
    streams = [f"GET {generator.target()} HTTP/1.1\r\nHost: a\r\n\r\n".encode()
               for _ in range(3000)]
    compared = 0
    for stream, ((found,), _) in zip(streams, read(generator, streams)):
        for served in served_by_nginx(stream):
            assert served <= found, stream
            compared += 1
    assert compared > len(streams) / 2


def test_no_damage_hides_a_request_that_nginx_serves(served_by_nginx):
    generator = Generator(seed=3, doubtful=False)
    streams = [generator.damaged_stream() for _ in range(1500)]
    ends = set()
    for stream, (found, end) in zip(streams, read(generator, streams)):
        served = served_by_nginx(stream)
        assert len(found) >= len(served) or end == "invalid", stream
        for ours, theirs in zip(found, served):
            assert {each for each in theirs if each[0] in ("method", "path")} <= ours, stream
        ends.add(end)
    assert ends >= {"boundary", "inside", "invalid"}
