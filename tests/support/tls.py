"""A certificate for servers on loopback."""

import ssl
import subprocess

from tests.support import needs


def server_tls(folder):
    """The self-signed certificate's path, and a server's context that presents it."""
    key, certificate = folder / "key.pem", folder / "cert.pem"
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [needs.program("openssl"), *new.split(), *files], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context
