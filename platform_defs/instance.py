"""A project's Dagster instance, which `roadlake up` and `roadlake run` share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
import yaml

from platform_defs.assets.reporting import instance_id
from platform_defs.sensors.failures import cause_of, has_recovered, recent_failures
from platform_defs.shared_instance import shared_settings
from roadlake.base.locks import file_lock
from roadlake.errors import ServiceError
from roadlake.lake.storage.local import LocalStorage
from roadlake.project import Project


def dagster_home(project: Project) -> Path:
    return project.state_folder / "dagster"


def prepare_home(project: Project) -> Path:
    """Write `dagster.yaml`, and put the secrets that it names into the environment."""
    home = dagster_home(project)
    home.mkdir(parents=True, exist_ok=True)
    content = Path(__file__).with_name("dagster.yaml").read_bytes()
    if shared := shared_settings(project, home):
        content = yaml.safe_dump(yaml.safe_load(content) | shared).encode()
    if not (copy := home / "dagster.yaml").exists() or copy.read_bytes() != content:
        LocalStorage(home).write(copy.name, content)
    return home


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    home = prepare_home(project)
    with _explaining_outage() if project.settings.dagster.database else nullcontext():
        # Two processes that create Dagster's tables at once would fail.
        with file_lock(home / "setup.lock"):
            instance = dg.DagsterInstance.from_config(str(home))
            instance_id(instance)
            instance.all_asset_keys()
        with instance:
            yield instance


@contextmanager
def _explaining_outage() -> Iterator[None]:
    from dagster_postgres.utils import DagsterPostgresException  # Slow to import.

    logging.getLogger().addFilter(_is_no_retry)
    try:
        yield
    except (DagsterPostgresException, sa.exc.OperationalError, sa.exc.ProgrammingError) as error:
        failure = error if isinstance(error, sa.exc.DBAPIError) else error.__cause__
        cause = str(getattr(failure, "orig", error)).strip().partition("\n")[0]
        raise ServiceError(
            f"Dagster's database failed: {cause}\n"
            "No data is lost. Check the database and the `dagster.database` setting."
        ) from None


def _is_no_retry(record: logging.LogRecord) -> bool:
    """Dagster would print the driver's error at each of its tries."""
    return not str(record.msg).startswith("Retrying failed database")


def newest_failures(project: Project) -> list[str]:
    """The cause for each job that failed lately and has not succeeded since."""
    with open_instance(project) as instance:
        failed = recent_failures(instance).values()
        return [cause_of(instance, run) for run in failed if not has_recovered(instance, run)]
