"""Run one of Dagster's programs at the pace of `roadlake up`, for which it has no settings.

python -m platform_defs.pace MODULE [ARGUMENT ...]
"""

import runpy
import sys

from roadlake.base.garbage import collect_less_often

if __name__ == "__main__":  # A forked run reads this file too.
    collect_less_often()
    from dagster._daemon import sensor
    from dagster._grpc import client, server_watcher

    # Each would ask every second whether the next is still there, over a new connection.
    client.CLIENT_HEARTBEAT_INTERVAL = server_watcher.WATCH_INTERVAL = 5
    # The daemon's round is cheap while sensors rest, and one that is woken waits for it.
    sensor.MIN_INTERVAL_LOOP_TIME = 1
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
