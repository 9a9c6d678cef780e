import logging
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from roadlake.errors import InputError
from roadlake.maps.sources import read_map


def test_our_addresses_reach_no_log_and_those_of_the_program_around_us_do(tmp_path, caplog):
    import roadlake.operations.alerts  # noqa: F401  Importing it must silence nobody.

    (tmp_path / "moved").mkdir()  # Its redirect repeats the query.
    caplog.set_level(logging.DEBUG)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(InputError):
            read_map(f"{address}/moved?key=secret")
        httpx.get(f"{address}/theirs", trust_env=False)
        server.shutdown()

    assert "secret" not in caplog.text
    assert "/theirs" in caplog.text
