"""A real nginx on loopback, with nothing set but what it needs to run from a folder."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support import needs
from tests.support.processes import free_port, is_listening
from tests.support.programs import started

_SETTINGS = """
daemon off; pid nginx.pid; events {{}}
http {{
    access_log {log};
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{port}; location {path} {{ proxy_pass {url}/; {directives} }} }}
}}
"""


@contextmanager
def behind_nginx(url, directives="", path="/", log="off"):
    """Yields a client of the proxy. Started by root, its workers run as another user."""
    command = [needs.program("nginx", "/usr/sbin"), "-e", "stderr", "-c", "nginx.conf"]
    with tempfile.TemporaryDirectory(prefix="roadlake-nginx-") as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)
        place = {"port": port, "path": path, "url": str(url).rstrip("/")}
        settings = _SETTINGS.format(**place, directives=directives, log=log)
        (folder / "nginx.conf").write_text(settings)
        with (
            started([*command, "-p", folder], folder, folder / "log") as nginx,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}{path}", timeout=120, trust_env=False
            ) as client,
        ):
            nginx.wait_for(lambda: is_listening(port), "nginx")
            yield client
