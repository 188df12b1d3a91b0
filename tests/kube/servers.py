"""Loopback stand-ins that show what a client sent."""

import datetime
import ipaddress
import json
import ssl
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.proxies import _Pipe, _Server


def write_certificate(folder, name):
    """A self-signed NAME.crt with NAME.key, for a client or for a server on 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("cluster.test")]
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = {"path": self.path.partition("?")[0]}
        for name, value in self.headers.items():
            if name.lower().startswith(("authorization", "impersonate-")):
                seen.setdefault(unquote(name).lower(), []).append(value)
        if peer := self.connection.getpeercert():
            seen["certificate"] = peer["subject"][0][0][1]
        self.server.seen.append(seen)
        self.send_response(401 if seen.get("authorization") == [f"Bearer {self.server.revoked}"] else 200)
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())

    def log_message(self, *_):
        pass


class EchoServer(_Server):
    """Answers over TLS with the path and the credentials of the request. It knows alice and bob."""

    def __init__(self, folder):
        super().__init__(_Echo)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        for name in ("server", "alice", "bob"):
            write_certificate(folder, name)
            tls.load_verify_locations(folder / f"{name}.crt")
        tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url, self.seen, self.revoked = f"https://127.0.0.1:{self.port}", [], None


class _Tunnel(_Pipe):
    def handle(self):
        request = b""
        while not request.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            request += byte
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        super().handle()


class ConnectProxy(_Server):
    """An HTTP proxy whose every tunnel leads to one port, whatever was asked for."""

    def __init__(self, target):
        super().__init__(_Tunnel)
        self.target, self.pipes, self.frozen = target, [], False
        self.url = f"http://127.0.0.1:{self.port}"
