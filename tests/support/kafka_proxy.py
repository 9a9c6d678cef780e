"""A TCP proxy that adds what the test brokers lack: TLS, SASL, refusals and aborted transactions.

It also stands in for a broker whose log changes under one name, by switching between two.
"""

import io
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

FETCH, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 1, 17, 18, 36
SASL_AUTHENTICATION_FAILED = 58
# The last version of Fetch with fixed-width fields, and SASL as this proxy speaks it.
VERSIONS = {FETCH: (4, 11), SASL_HANDSHAKE: (0, 1), SASL_AUTHENTICATE: (0, 0)}


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker, tls=None, accepts=None):
        """`tls` is a server's SSL context; `accepts` judges the bytes of a SASL login."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker, self.tls, self.accepts = broker, tls, accepts
        #: Bytes in replies, and others of their length to put in their place.
        self.replacements = {}
        #: The first offset of each aborted transaction.
        self.aborted = []
        self.fetch_error = 0

    @property
    def settings(self):
        return {"bootstrap.servers": f"127.0.0.1:{self.server_address[1]}"}


@contextmanager
def proxied(broker, **options):
    with Proxy(broker, **options) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        self.port = int(proxy.broker.address.rpartition(":")[2])
        self.is_known = proxy.accepts is None
        with suppress(OSError, EOFError), socket.create_connection(("127.0.0.1", self.port)) as up:
            client = proxy.tls.wrap_socket(self.request, True) if proxy.tls else self.request
            with client:
                while True:
                    _send(client, self.answer(_receive(client), up))

    def answer(self, request, upstream):
        proxy = self.server
        api, version, number, name_length = struct.unpack_from(">hh4sh", request)
        body = request[10 + max(name_length, 0) :]
        if api == SASL_HANDSHAKE:
            return number + struct.pack(">hi", 0, 1) + body
        if api == SASL_AUTHENTICATE:
            self.is_known = proxy.accepts(body[4:])
            error, text = (0, b"") if self.is_known else (SASL_AUTHENTICATION_FAILED, b"bad login")
            return number + struct.pack(">hh", error, len(text)) + text + bytes(4)
        if api != API_VERSIONS and not self.is_known:
            raise EOFError
        _send(upstream, request)
        reply = _receive(upstream)
        if api == API_VERSIONS:
            return _with_our_versions(reply, is_compact=version >= 3)
        if api == FETCH:
            reply = _amended_fetch(reply, proxy)
        ours = {_address(self.port): _address(proxy.server_address[1])}
        for old, new in (ours | proxy.replacements).items():
            reply = reply.replace(old, new)
        return reply


def _address(port):
    return b"127.0.0.1" + struct.pack(">i", port)


def _send(connection, message):
    connection.sendall(struct.pack(">i", len(message)) + message)


def _receive(connection):
    def exactly(size):
        received = b""
        while len(received) < size:
            if not (more := connection.recv(size - len(received))):
                raise EOFError
            received += more
        return received

    return exactly(int.from_bytes(exactly(4)))


def _with_our_versions(reply, is_compact):
    if reply[4:6] != bytes(2):
        return reply
    shape, start = (">hhhx", 7) if is_compact else (">hhh", 10)
    count = reply[6] - 1 if is_compact else int.from_bytes(reply[6:10])
    end = start + count * struct.calcsize(shape)
    apis = {api: span for api, *span in struct.iter_unpack(shape, reply[start:end])} | VERSIONS
    listed = b"".join(struct.pack(shape, api, *span) for api, span in sorted(apis.items()))
    size = bytes([len(apis) + 1]) if is_compact else struct.pack(">i", len(apis))
    return reply[:6] + size + listed + reply[end:]


def _amended_fetch(reply, proxy):
    source, out = io.BytesIO(reply), io.BytesIO()

    def copy(size):
        out.write(content := source.read(size))
        return int.from_bytes(content, signed=True)

    def skip(size):
        return int.from_bytes(source.read(size), signed=True)

    copy(14)
    for _topic in range(copy(4)):
        copy(copy(2))
        for _partition in range(copy(4)):
            copy(4)
            error = skip(2)
            out.write(struct.pack(">h", proxy.fetch_error or error))
            copy(24)
            skip(16 * max(skip(4), 0))
            replica, records = skip(4), source.read(max(skip(4), 0))
            aborted = [(who, at) for at, who in _producers(records) if at in proxy.aborted]
            out.write(struct.pack(">i", len(aborted)))
            out.writelines(struct.pack(">qq", *transaction) for transaction in aborted)
            out.write(struct.pack(">ii", replica, len(records)) + records)
    return out.getvalue()


def _producers(records):
    """The first offset and the producer of each batch."""
    start = 0
    while start + 51 <= len(records):
        offset, size, producer = struct.unpack_from(">qi31xq", records, start)
        yield offset, producer
        start += 12 + size
