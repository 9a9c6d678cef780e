"""A project's Dagster instance, which `roadlake up` and `roadlake run` share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
import yaml

from platform_defs.assets.reporting import instance_id
from platform_defs.shared_instance import shared_settings
from platform_defs.storage import shrink_with_deletes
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
    settings = yaml.safe_load(Path(__file__).with_name("dagster.yaml").read_bytes())
    settings |= {
        "storage": {"custom": _our("storage", "SqliteStorage", base_dir=str(home))},
        "compute_logs": _our("run_output", "RunOutput", base_dir=str(home / "storage")),
        "run_launcher": _our("forking", "ForkingLauncher"),
    }
    content = yaml.safe_dump(settings | shared_settings(project, home)).encode()
    if not (copy := home / "dagster.yaml").exists() or copy.read_bytes() != content:
        LocalStorage(home).write(copy.name, content)
    return home


def _our(module: str, name: str, **config: str) -> dict[str, object]:
    return {"module": f"platform_defs.{module}", "class": name, "config": config}


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    home = prepare_home(project)
    with explaining_outage(project):
        # Two processes that create Dagster's tables at once would fail.
        with file_lock(home / "setup.lock"):
            instance = dg.DagsterInstance.from_config(str(home))
            instance_id(instance)
            instance.all_asset_keys()
            if not project.settings.dagster.database:
                shrink_with_deletes(home)
        with instance:
            yield instance


@contextmanager
def explaining_outage(project: Project) -> Iterator[None]:
    errors: list[type[Exception]] = [sa.exc.OperationalError]
    remedy = f"Check the free space and the permissions of {dagster_home(project)}."
    if project.settings.dagster.database:
        from dagster_postgres.utils import DagsterPostgresException  # Slow to import.

        errors += [DagsterPostgresException, sa.exc.ProgrammingError]
        remedy = "Check the database and the `dagster.database` setting."
        logging.getLogger().addFilter(_is_no_retry)
    try:
        yield
    except tuple(errors) as error:
        failure = error if isinstance(error, sa.exc.DBAPIError) else error.__cause__
        cause = str(getattr(failure, "orig", error)).strip().partition("\n")[0]
        message = f"Dagster's database failed: {cause}\nNo data is lost. {remedy}"
        raise ServiceError(message) from None


def _is_no_retry(record: logging.LogRecord) -> bool:
    """Dagster would print the driver's error at each of its tries."""
    return not str(record.msg).startswith("Retrying failed database")
