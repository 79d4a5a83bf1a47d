"""The decision endpoint, where tests usually put it."""

from .client import Connection

ENDPOINT = "decisions = 127.0.0.1:9430\n"


def connect_to_endpoint(host):
    return Connection(host.socket(), ("127.0.0.1", 9430))
