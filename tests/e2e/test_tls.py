"""The 429 over TLS."""

import ssl

import pytest

from lab.certificates import Authority, tls_keys
from lab.waiting import wait_until

REFUSE_ALL = "[rule web]\nport = 443\nlimit = 0/s\n"
TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
SEATS = 512

each_version = pytest.mark.parametrize("version", [TLS_1_2, TLS_1_3], ids=["1.2", "1.3"])


@pytest.fixture
def authority(folder):
    return Authority(folder)


@pytest.fixture
def dial(net):
    """Each call is a new client, so that none runs out of handshakes."""
    clients = iter(range(1, 255))

    def connect(context, host="example.org", session=None):
        connection = net.connect(443, next(clients))
        connection.socket = context.wrap_socket(connection.socket, server_hostname=host,
                                                session=session)
        return connection

    return connect


def served(connection):
    with connection:
        return connection.socket.getpeercert(binary_form=True)


@pytest.mark.parametrize("kind, family", [("ecdsa", 4), ("rsa", 6)])
def test_python_and_curl_accept_the_429(net, limiter, authority, dial, kind):
    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue(kind=kind)))
    for version, name in ((TLS_1_2, "1.2"), (TLS_1_3, "1.3")):
        with dial(authority.context(version)) as connection:
            assert connection.socket.selected_alpn_protocol() == "http/1.1"
            assert connection.request().json()["code"] == "RATE_LIMITED"
            assert connection.read_to_end() == b""
        result = net.curl("--http2", "--tls-max", name, "--cacert",
                          authority.file, "--resolve", f"example.org:443:{net.server_address}",
                          "--write-out", "%{http_code} %{http_version}", "https://example.org/")
        assert result.stdout.endswith("429 1.1")


def test_one_rsa_key_signs_each_way_that_clients_ask_for_in_turn(net, limiter, authority):
    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue(kind="rsa")))
    for way in ("RSA-PSS+SHA256", "RSA+SHA256", "RSA+SHA384", "RSA-PSS+SHA384", "RSA-PSS+SHA256"):
        result = net.client.run("openssl", "s_client", "-tls1_2", "-sigalgs", way, "-connect",
                                f"{net.server_address}:443", input="")
        assert f"Peer signature type: {way.split('+')[0]}\n" in result.stdout


def test_a_head_in_many_records_gets_the_reply(limiter, authority, dial):
    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue()))
    with dial(authority.context()) as connection:
        assert connection.request(headers={"Cookie": "a=" + "b" * 20000}).status == 429
        assert connection.read_to_end() == b""


def test_a_client_in_a_large_upload_gets_the_reply(limiter, authority, dial):
    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue()))
    with dial(authority.context()) as connection:
        assert connection.request(method="POST", body=bytes(20_000_000)).status == 429


def test_the_certificate_is_chosen_by_name_and_by_what_the_client_can_use(limiter, authority, dial):
    ecdsa, rsa = authority.issue(), authority.issue(kind="rsa")
    wildcard = authority.issue("*.example.net")
    limiter.run(rules=REFUSE_ALL + tls_keys(ecdsa, wildcard, rsa))
    assert served(dial(authority.context())) == ecdsa.der
    assert served(dial(authority.context(), "www.example.net")) == wildcard.der

    only_rsa = authority.context(TLS_1_2)
    only_rsa.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
    assert served(dial(only_rsa)) == rsa.der

    nameless = authority.context()
    nameless.check_hostname = False
    assert served(dial(nameless, None)) == ecdsa.der


@each_version
def test_a_renewal_breaks_neither_a_connection_nor_a_session(limiter, authority, dial, version):
    old = authority.issue()
    context = authority.context(version)
    limiter.run(rules=REFUSE_ALL + tls_keys(old))
    with dial(context) as first:
        assert first.request().status == 429
        session = first.socket.session

    with dial(context) as in_flight:
        renewed = authority.issue()
        limiter.command("reload")
        wait_until(lambda: served(dial(context)) == renewed.der, "the new certificate")
        assert in_flight.request().status == 429
    with dial(context, session=session) as resumed:
        assert resumed.socket.session_reused
        assert resumed.request().status == 429


def test_a_mismatched_pair_fails_and_the_old_one_stays(limiter, authority, dial):
    pair = authority.issue()
    limiter.run(rules=REFUSE_ALL + tls_keys(pair))
    pair.key.write_bytes(authority.issue("example.net").key.read_bytes())
    for command in ("check", "reload"):
        result = limiter.command(command, "-c", limiter.file, check=False)
        assert result.returncode == 2 and f"{pair.key} does not match" in result.stderr

    limiter.command("set other --port 80 --limit 1/s")
    wait_until(lambda: "stay in use" in limiter.log(), "the agent to read the files")
    assert served(dial(authority.context())) == pair.der


def test_plaintext_and_old_versions_get_no_http(net, limiter, authority):
    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue()))
    with net.connect(443) as connection:
        connection.send(b"GET / HTTP/1.0\r\n\r\n")
        assert b"HTTP" not in connection.read_to_end(or_reset=True)
    result = net.curl("--insecure", "--tls-max", "1.1", "--ciphers", "DEFAULT@SECLEVEL=0",
                      net.url(port=443, scheme="https"), check=False)
    assert "alert protocol version" in result.stderr


def test_when_stalled_handshakes_fill_the_responder_the_kernel_drops(net, limiter, authority, dial):
    def open_connections():
        return limiter.scrape().total("xdp429_responder_connections", listener="tls")

    limiter.run(rules=REFUSE_ALL + tls_keys(authority.issue()))
    stalled = [net.connect(443, 100 + number // 8) for number in range(SEATS)]
    for connection in stalled:
        connection.send(b"\x16\x03\x01")
    wait_until(lambda: open_connections() == SEATS, "the responder to fill")
    assert net.is_dropped(443, client=200)

    for connection in stalled:
        connection.close()
    wait_until(lambda: open_connections() == 0, "the responder to empty")
    assert dial(authority.context()).request().status == 429
