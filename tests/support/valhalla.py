"""The real Valhalla programs, installed once, and a map served by them on loopback."""

import json
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.support.packages import installed_apart
from tests.support.processes import free_port, is_listening
from tests.support.programs import started

# The wheel is for Python 3.12, but the programs in it need no Python.
_PACKAGE = "pyvalhalla==3.9.1", "--python-version", "3.12", "--only-binary=:all:", "--no-deps"


class Valhalla:
    """One build of the tiles, in a folder of its own."""

    def __init__(self, map_file, folder):
        self._package, self._folder = installed_apart(*_PACKAGE) / "valhalla", folder
        folder.mkdir()
        defaults = self._run(sys.executable, self._package / "valhalla_build_config.py")
        self._config = config = json.loads(defaults)
        config["mjolnir"] = {k: v for k, v in config["mjolnir"].items() if "/" not in str(v)}
        config["mjolnir"] |= {"tile_dir": str(folder / "tiles"), "concurrency": 1}
        del config["additional_data"], config["statsd"]
        for part in ("loki", "thor", "odin"):
            config[part]["service"]["proxy"] = f"ipc://{part}"
        config["httpd"]["service"] |= {"loopback": "ipc://loopback", "interrupt": "ipc://interrupt"}
        self._configure()
        self._run(self._package / "bin/valhalla_build_tiles", "-c", "config.json", map_file)

    def add_traffic(self, folder):
        """Returns the program's log."""
        program = self._package / "bin/valhalla_add_predicted_traffic"
        return self._run(program, "-c", "config.json", "-t", folder)

    @contextmanager
    def serving(self):
        """Yields the address."""
        port = self._configure()
        command = [self._package / "bin/valhalla_service", "config.json", 1]
        with started(command, self._folder, self._folder / "log") as server:
            server.wait_for(lambda: is_listening(port), "Valhalla")
            yield f"http://127.0.0.1:{port}"

    def _configure(self):
        self._config["httpd"]["service"]["listen"] = f"tcp://127.0.0.1:{(port := free_port())}"
        (self._folder / "config.json").write_text(json.dumps(self._config))
        return port

    def _run(self, *command):
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout or done.stderr


def route_s(url, places, local_time):
    """Through rows of longitude and latitude, leaving at a time like 2025-06-03T08:00."""
    request = {
        "locations": [{"lon": lon, "lat": lat} for lon, lat in places],
        "costing": "auto",
        "date_time": {"type": 1, "value": local_time},
    }
    reply = httpx.post(f"{url}/route", json=request, trust_env=False, timeout=60)
    return reply.json()["trip"]["summary"]["time"]
