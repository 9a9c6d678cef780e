"""After the clock was set back, no sensor or schedule is to wait for the time of its last tick."""

import time
from datetime import UTC, datetime

import dagster as dg
from dagster._core.scheduler.instigation import InstigatorState, ScheduleInstigatorData
from dagster._core.storage.schedules.schema import JobTickTable
from dagster._core.storage.schedules.sql_schedule_storage import SqlScheduleStorage
from dagster._core.storage.tags import SCHEDULED_EXECUTION_TIME_TAG

from platform_defs.sensors.lookout import wake

# A smaller step is not worth a restart.
_AHEAD_S = 60
_TIMES = "last_tick_start_timestamp", "start_timestamp", "last_iteration_timestamp"


def has_ticks_ahead(instance: dg.DagsterInstance) -> bool:
    return any(map(_is_ahead, instance.all_instigator_state()))


def forget_ticks_ahead(instance: dg.DagsterInstance) -> None:
    """While the daemon is stopped. Their runs stay."""
    now = datetime.now(UTC)
    for state in instance.all_instigator_state():
        wake(instance, state)
        if not isinstance(data := state.instigator_data, ScheduleInstigatorData):
            continue
        ticks = instance.get_ticks(state.instigator_origin_id, state.selector_id, after=time.time())
        for run_id in (run_id for tick in ticks for run_id in tick.run_ids):
            # Otherwise the daemon takes this run for the one of that hour, when it comes again.
            if instance.has_run(run_id):
                instance.add_run_tags(run_id, {SCHEDULED_EXECUTION_TIME_TAG: now.isoformat()})
        if _is_ahead(state):
            begun = ScheduleInstigatorData(data.cron_schedule, now.timestamp())
            instance.update_instigator_state(state.with_data(begun))
    if isinstance(storage := instance.schedule_storage, SqlScheduleStorage):
        with storage.connect() as tx:
            ahead = JobTickTable.c.timestamp > now.replace(tzinfo=None)
            tx.execute(JobTickTable.delete().where(ahead))


def _is_ahead(state: InstigatorState) -> bool:
    times = (getattr(state.instigator_data, name, None) or 0 for name in _TIMES)
    return max(times) > time.time() + _AHEAD_S
