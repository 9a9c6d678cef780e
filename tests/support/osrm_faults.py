"""Ways for a real OSRM to fail."""

import base64
import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil


def process_of(url):
    """The server that `running_osrm` started."""
    port = url.rpartition(":")[2]
    (process,) = (child for child in psutil.Process().children() if port in child.cmdline())
    return process


class _Gateway(ThreadingHTTPServer):
    request_queue_size = 64

    def refuses(self, path):
        return False


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        front = self.server
        if "timestamps" in self.path:
            front.matches.append(self.path)
        if self.headers["Authorization"] != front.authorization:
            status, body = 401, b"Who are you?"
        elif front.refuses(self.path):
            status, body = 503, b"Busy"
        else:
            with closing(http.client.HTTPConnection(front.target.removeprefix("http://"))) as osrm:
                osrm.request("GET", self.path)
                answer = osrm.getresponse()
                status, body = answer.status, answer.read()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def gateway(target, login=None):
    """One `url` for whichever `target`. It lists `matches`, and answers 503 if it `refuses`."""
    with _Gateway(("127.0.0.1", 0), _Handler) as front:
        front.target, front.matches = target, []
        front.url = f"http://127.0.0.1:{front.server_port}"
        front.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        threading.Thread(target=front.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield front
        finally:
            front.shutdown()
