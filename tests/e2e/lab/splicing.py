"""Connections to the application that have carried one of the kernel's replies."""

from .application import payload

RULES = """
    [rule all]
    port = 80
    limit = 100000/h
    [rule refused]
    port = 80
    path = /refused
    limit = 0/s
"""


def spliced_connection(net, **options):
    """One whose sequence numbers the limiter has had to shift."""
    connection = net.connect(**options)
    assert [connection.request(path).status for path in ("/", "/refused", "/")] == [200, 429, 200]
    return connection


def assert_carries_data(connection):
    assert connection.request("/echo", "POST", body=payload(100_000)).body == payload(100_000)
