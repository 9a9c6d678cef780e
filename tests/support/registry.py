"""A small stand-in for a Confluent Schema Registry, served over HTTP on loopback."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro_bytes(schema, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return body.getvalue()


class Registry(ThreadingHTTPServer):
    def __init__(self, credentials):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorization = credentials and f"Basic {base64.b64encode(credentials).decode()}"
        self.entries = {}
        self.requests = 0
        self.down = False
        self._last_id = 0

    def register(self, schema, subject=None, references=()):
        """Gives the schema's id. `references` names subjects, each of which has one version."""
        self._last_id += 1
        entry = {
            "schema": json.dumps(schema),
            "references": [{"name": name, "subject": name, "version": 1} for name in references],
        }
        self.entries[f"/schemas/ids/{self._last_id}"] = entry
        self.entries[f"/subjects/{subject}/versions/1"] = entry
        return self._last_id


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, path = self.server, self.path.partition("?")[0]
        registry.requests += 1
        if registry.down:
            status, body = 503, {}
        elif self.headers["Authorization"] != registry.authorization:
            status, body = 401, {"error_code": 401}
        elif path in registry.entries:
            status, body = 200, registry.entries[path]
        else:
            status, body = 404, {"error_code": 40403 if path.startswith("/schemas/") else 404}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def schema_registry(credentials=None):
    """`credentials` is like b"user:password"."""
    with Registry(credentials) as registry:
        threading.Thread(target=registry.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
