"""Helpers for tests that start servers."""

import secrets
import socket
import time
from contextlib import suppress


def free_port():
    return free_ports(1)[0]


def free_ports(count):
    """Below those that the system hands out, so they stay free while a server is down."""
    ports = set()
    while len(ports) < count:
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port := 12_000 + secrets.randbelow(20_000)))
            ports.add(port)
    return list(ports)


def wait_for(condition, seconds=300, what="the condition"):
    """Return the condition's first true value. The limit only stops a hung test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
