"""A certificate authority for one test."""

import datetime
import functools
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PEM = serialization.Encoding.PEM


@functools.cache
def _rsa_key():
    return rsa.generate_private_key(65537, 2048)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Pair:
    """A certificate and its key, as files that only root can read."""

    def __init__(self, stem, certificate, key):
        self.der = certificate.public_bytes(serialization.Encoding.DER)
        self.chain = stem.with_name(f"{stem.name}.pem")
        self.key = stem.with_name(f"{stem.name}.key")
        self.chain.write_bytes(certificate.public_bytes(PEM))
        self.key.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                               serialization.NoEncryption()))
        self.key.chmod(0o600)


def tls_keys(*pairs):
    """The lines of a rule that name these pairs."""
    return (f"tls-cert = {', '.join(str(pair.chain) for pair in pairs)}\n"
            f"tls-key = {', '.join(str(pair.key) for pair in pairs)}\n")


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = folder / "authority.pem"
        self.file.write_bytes(
            self._sign("authority", self._key, x509.BasicConstraints(True, 0)).public_bytes(PEM))

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.utcnow(), datetime.timedelta(days=1)
        return x509.CertificateBuilder(
            _name("authority"), _name(subject), key.public_key(), x509.random_serial_number(),
            now - day, now + day).add_extension(extension, False).sign(self._key, hashes.SHA256())

    def issue(self, host="example.org", kind="ecdsa"):
        """Issuing the same again renews the files in place."""
        key = _rsa_key() if kind == "rsa" else ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(host, key, x509.SubjectAlternativeName([x509.DNSName(host)]))
        return Pair(self._folder / f"{host.strip('*.')}-{kind}", certificate, key)

    def context(self, version=None):
        """For a client that verifies, and offers HTTP/2 first."""
        context = ssl.create_default_context(cafile=self.file)
        context.set_alpn_protocols(["h2", "http/1.1"])
        if version:
            context.minimum_version = context.maximum_version = version
        return context
