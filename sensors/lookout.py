"""Under `roadlake up`, wake a sensor when it has work, and let it rest otherwise.

A tick costs Dagster several times as much as our question, and is stored. So a thread of the code
server asks the question. The tick asks again, and it alone requests runs.
"""

import threading
import time
from contextlib import suppress

import dagster as dg
from dagster._core.scheduler.instigation import InstigatorState, SensorInstigatorData

from platform_defs.resources.project import ProjectResource
from platform_defs.sensors.watch import Watch, requests_of

#: `roadlake up` sets this variable for its code server.
LOOKOUT = "ROADLAKE_LOOKOUT"
#: A sensor that nobody wakes still ticks this often.
RESTING_S = 120


def keep_lookout(watch: Watch, resource: ProjectResource, instance: dg.DagsterInstance) -> None:
    """For as long as the process lives. Each watch has a thread, since a dead broker blocks."""

    def keep_looking() -> None:
        while True:
            with suppress(Exception):  # Dagster's database is down, which `up` reports.
                look(watch, resource, instance)
            time.sleep(watch.interval_s)

    threading.Thread(target=keep_looking, name=watch.name, daemon=True).start()


def look(watch: Watch, resource: ProjectResource, instance: dg.DagsterInstance) -> None:
    with suppress(Exception):  # Its tick will show the error.
        if isinstance(requests_of(watch, resource, instance), dg.SkipReason):
            return
    for state in instance.all_instigator_state():
        if state.instigator_name == watch.name and state.is_running:
            wake(instance, state)


def wake(instance: dg.DagsterInstance, state: InstigatorState) -> None:
    """The daemon takes a sensor that has never ticked in its next round."""
    if isinstance(data := state.instigator_data, SensorInstigatorData):
        never = data._replace(last_tick_timestamp=None, last_tick_start_timestamp=None)
        if never != data:
            instance.update_instigator_state(state.with_data(never))
