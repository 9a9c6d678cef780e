"""Train a project's speed profiles and hand out its traffic graph, for each result set.

Sensors import this module, so the heavy parts are imported where they are used.
"""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roadlake.base.atomic_files import replacing
from roadlake.base.clock import MINUTE_MS, to_datetime
from roadlake.base.locks import file_lock
from roadlake.errors import ServiceError
from roadlake.lake.catalog.database import set_fact
from roadlake.project import Project
from roadlake.roads.result_sets import ResultSet
from roadlake.settings.choices import of_profile
from roadlake.traffic.stored import profile_id

EXPORTS, CURRENT, ABOUT = "exports", "current", "about.json"
MINUTES_AHEAD = (0, 15, 30, 45, 60)

_REFRESH_S = 300
_LOADED_FACT = "traffic_loaded"


def prepare_switch(project: Project, result_set: ResultSet) -> None:
    """Do now what the schedule and the sensor would, so that the set can become the active one."""
    train(project, result_set)
    export(project, result_set)
    load(project, result_set)


def train(project: Project, result_set: ResultSet) -> int:
    """Returns the number of days that had changed."""
    from roadlake.traffic.training import train_profile

    return train_profile(project.result_sets, result_set, project.maps, project.settings.traffic)


def export(project: Project, result_set: ResultSet) -> None:
    """Write the traffic graph of this moment to the set's own folder."""
    from roadlake.maps.area import parse_area
    from roadlake.traffic.formats import FILE_NAMES, write_speeds

    wanted, folder = project.settings.traffic.exports, export_folder(project, result_set)
    area = parse_area(wanted.bbox and ",".join(map(str, wanted.bbox)), None)
    with _changing_exports(project):
        inputs, now = _inputs(project, result_set), to_datetime(project.lake.catalog.now_ms())
        rows = project.speeds.at(now, area, wanted.min_vehicles, result_set, by=wanted.by)
        folder.mkdir(exist_ok=True)
        for file_format, name in FILE_NAMES.items():
            if file_format in wanted.formats:
                with replacing(folder / name) as draft, draft.open("wb") as out:
                    write_speeds(rows, file_format, project.maps, out)
            else:
                (folder / name).unlink(missing_ok=True)
        base_map = project.maps.find(result_set.map_id)
        about = {"map": base_map.id, "map_name": base_map.name, "time": now.isoformat()}
        about["profile"] = result_set.profile
        with replacing(folder / ABOUT) as draft, draft.open("wb") as out:
            out.write(json.dumps({"version": 1, **about, "inputs": inputs}, indent=2).encode())


def point_at_active(project: Project) -> None:
    """Make `exports/current` the active set's folder in one step, and delete those of gone sets."""
    with _changing_exports(project) as exports:
        if active := project.result_sets.active():
            (draft := exports / f".{CURRENT}").unlink(missing_ok=True)
            draft.symlink_to(export_folder(project, active).name, target_is_directory=True)
            draft.replace(current_folder(project))
        else:
            current_folder(project).unlink(missing_ok=True)
        kept = project.result_sets.graphs_of_all_profiles()
        for folder in exports.iterdir():
            ours = re.fullmatch(r"map-[0-9a-f]{12}-([0-9a-f]{12})", folder.name)
            if ours and ours[1] not in kept:
                shutil.rmtree(folder)


def load(project: Project, result_set: ResultSet) -> int:
    """Put the next hour's traffic into PostGIS, if the project has it. Returns the rows."""
    if (url := project.settings.postgis) is None:
        return 0
    from roadlake.traffic.postgis import replace_traffic

    inputs, now = _inputs(project, result_set), project.lake.catalog.now_ms()
    times = [now + minutes * MINUTE_MS for minutes in MINUTES_AHEAD]
    forecasts = zip(MINUTES_AHEAD, project.speeds.model(result_set).forecasts(times), strict=True)
    sets = list(project.result_sets.graphs_of_all_profiles())
    rows = replace_traffic(
        url.get_secret_value(), project.lake.ownership, result_set, forecasts, sets
    )
    if result_set.active:
        with project.lake.catalog.write() as tx:
            set_fact(tx, of_profile(_LOADED_FACT, project.profile), inputs)
    return rows


def to_publish(project: Project) -> list[ResultSet]:
    """The active set first, then those that could take its place at once."""
    return [each for each in project.result_sets.all() if each.is_live]


def current_folder(project: Project) -> Path:
    return project.folder / EXPORTS / of_profile(CURRENT, project.profile)


def export_folder(project: Project, result_set: ResultSet) -> Path:
    return project.folder / EXPORTS / f"map-{result_set.map_id}-{result_set.id}"


def has_speeds(project: Project, result_set: ResultSet) -> bool:
    """Whether it has a profile to hand out, or files from one that it had."""
    is_trained = profile_id(project.result_sets, result_set) is not None
    return is_trained or export_folder(project, result_set).exists()


def is_exported(project: Project, result_set: ResultSet) -> bool:
    """Whether its files come from its newest profile and from today's settings."""
    try:
        about = json.loads((export_folder(project, result_set) / ABOUT).read_bytes())
    except (OSError, ValueError):
        return False
    return about.get("inputs") == _inputs(project, result_set)


def is_loaded(project: Project, active: ResultSet) -> bool:
    loaded = project.lake.catalog.fact(of_profile(_LOADED_FACT, project.profile))
    return not project.settings.postgis or loaded == _inputs(project, active)


def points_at(project: Project, result_set: ResultSet) -> bool:
    return current_folder(project).resolve() == export_folder(project, result_set).resolve()


def has_aged(project: Project, result_set: ResultSet) -> bool:
    written_at = (export_folder(project, result_set) / ABOUT).stat().st_mtime
    return abs(time.time() - written_at) >= _REFRESH_S  # The clock may have been set back.


def _inputs(project: Project, result_set: ResultSet) -> str:
    profile = profile_id(project.result_sets, result_set)
    described = f"{profile} {project.settings.traffic.exports}"
    return hashlib.sha256(described.encode()).hexdigest()[:16]


@contextmanager
def _changing_exports(project: Project) -> Iterator[Path]:
    exports = project.folder / EXPORTS
    try:
        exports.mkdir(exist_ok=True)
        # Whoever writes last has then also read last.
        with file_lock(project.state_folder / "exports.lock"):
            yield exports
    except OSError as error:
        raise ServiceError(
            f"{error.filename2 or error.filename or exports}: cannot export: {error.strerror}.\n"
            "No file is half written. Check the folder's permissions and free space."
        ) from None
