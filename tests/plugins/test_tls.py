"""Every HTTP client trusts the certificates that the host does."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from sweepd.plugin import TryLater
from sweepd_plugins.executors.swarming.auth import Connections
from sweepd_plugins.forges.rest import Rest
from sweepd_plugins.reporters.delivery import deliver
from tests.support.needs import need_program


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")


@pytest.mark.parametrize(
    "post",
    [
        lambda url: Rest(url, {}).write("POST", "/", {}, {}),
        lambda url: deliver("POST", url, b"{}", {}),
        lambda url: Connections().post(url, {}, {}),
    ],
    ids=["forge", "reporter", "swarming"],
)
def test_a_certificate_counts_once_openssl_trusts_it(post, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    rest = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl"), *make.split(), *rest], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        try:
            with pytest.raises((TryLater, httpx.ConnectError), match="CERTIFICATE_VERIFY_FAILED"):
                post(url)
            # On loopback httpx ignores the environment, so only OpenSSL's own store sees this.
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
            post(url)
        finally:
            server.shutdown()
