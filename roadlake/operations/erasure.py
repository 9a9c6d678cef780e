"""Remove a vehicle from everything that a project stores, and give a receipt."""

import json
import secrets
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from roadlake.apps.embedded import Embedded
from roadlake.archive.compaction import sort_into_cells
from roadlake.archive.erased import KEY_FACT, Erased, Erasure, keyed_hash
from roadlake.archive.erasure_progress import (
    ErasureProgress,
    count_removed,
    due_erasures,
    erasure_progress,
    set_cleared,
    store_progress,
)
from roadlake.archive.formats import read_table
from roadlake.archive.index import flattened
from roadlake.archive.layer import Layer
from roadlake.base.clock import Period, iso_time
from roadlake.errors import InputError, MissingFileError, RoadlakeError
from roadlake.features.ledger import REJECTS
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.catalog.schema import files
from roadlake.operations.erasure_search import ErasureSearch
from roadlake.operations.result_topics import erase_from_topics, topics_out_of_reach
from roadlake.project import Project
from roadlake.roads.changes import forget_vehicles
from roadlake.roads.stages import STAGES

OUT_OF_REACH = [
    "Kafka, until its retention has passed, and whatever else reads it, such as Flink jobs",
    "files that were imported, and anything downloaded or queried earlier",
    "backups, and earlier versions in a versioned bucket",
    "PostgreSQL's own log, WAL and dead rows, until it recycles and vacuums them",
]
NOT_FOUND = (
    "Warning: the id was found nowhere in that time. Check its case, spaces and leading zeros, "
    "and each layer's `fields.vehicle_id`."
)
UNFINISHED = "The erasure is not finished. Mend what `unfinished` names, and upkeep goes on."
_KINDS = ("records", "quarantine", "pieces", "features", REJECTS, "replaced_files")

Receipt = dict[str, Any]


@dataclass(frozen=True)
class ErasureSurvey:
    #: By kind of row.
    found: Counter[str]
    out_of_reach: list[str]
    #: What cannot be searched now, and why.
    unfinished: dict[str, str]


def survey(project: Project, vehicle: str, period: Period) -> ErasureSurvey:
    """What erasing would remove. Changes nothing."""
    found: Counter[str] = Counter()
    erasure = _erasure("", vehicle, period, project.lake.catalog.now_ms())
    search = ErasureSearch(project, Erased("", [erasure]), [erasure])
    for file, hits in search.holders(sa.true()):
        found[file.kind] += len(hits[erasure.id])
    counts, beyond = _erase_features(search, keep=False)
    found.update({kind: count for (_, kind), count in counts.items()})
    return ErasureSurvey(+found, _out_of_reach(search) + beyond, search.problems)


def erase(project: Project, vehicle: str, period: Period) -> Receipt:
    """If this is interrupted, upkeep or a second call finishes the work."""
    project.lake.ownership.confirm()
    with project.lake.catalog.write() as tx:
        set_fact(tx, KEY_FACT, key := get_fact(tx, KEY_FACT) or secrets.token_hex(32))
        erasure = _erasure(key, vehicle, period, project.lake.catalog.now_ms())
        erasure.store(tx)
        store_progress(tx, erasure.id, ErasureProgress())
    return _carry_out(project, erasure.id)[erasure.id]


def clear(project: Project) -> None:
    """Carry out the erasures that are unfinished, and look again after those of the last hours."""
    for receipt in _carry_out(project).values():
        if problems := receipt["unfinished"]:
            listed = "\n".join(f"In {what}: {why}" for what, why in problems.items())
            raise RoadlakeError(f"An erasure is not finished.\n{listed}")


def _erasure(key: str, vehicle: str, period: Period, now: int) -> Erasure:
    if not vehicle or period.start >= period.end:
        raise InputError("Name a vehicle, and give --from before --to. Nothing was erased.")
    hashed = keyed_hash(key, vehicle.encode())
    return Erasure(uuid.uuid4().hex[:12], hashed, len(vehicle.encode()), period, now)


def _carry_out(project: Project, *also: str) -> dict[str, Receipt]:
    lake, started_at = project.lake, project.lake.catalog.now_ms()
    _adopt_earlier_erasures(project)
    with lake.catalog.read() as tx:
        due = {id: _progress(tx, id) for id in due_erasures(tx).union(also)}
        erased = Erased.stored(tx)
    if not due:
        return {}
    lake.ownership.confirm()
    search = ErasureSearch(project, erased, [each for each in erased.erasures if each.id in due])
    # A mixed file would take the herd versions of all its cells along.
    for layer in project.layers:
        with search.trying(f"the layer {layer.name}", layer.name):
            sort_into_cells(layer)
    since = min(each.searched_at for each in due.values())
    wanted = files.c.state_since >= (since if since <= started_at else 0)  # The clock went back.
    wanted |= files.c.owner.in_({owner for each in due.values() for owner in each.unsearched})

    search.remove(wanted)
    counts, beyond = _erase_features(search, keep=True)
    with lake.catalog.write() as tx:
        count_removed(tx, counts)
    for view in project.by_profile():
        for what, stage in zip(("matching", "speeds", "loads"), STAGES, strict=True):
            with search.trying(what):
                view.pipeline.run(stage)
        search.remove_trips(view, wanted)
    with search.trying("loads"):
        if project.result_sets.active():
            project.loads.tidy()
    with lake.catalog.write() as tx:
        erased.rename_sources(tx)
        forget_vehicles(tx, lambda ids: bool(erased.among(ids)))
    with search.trying("Iceberg tables"):  # Before the files that they list are deleted.
        project.tables.follow_at_once(or_withdraw=True)
    with search.trying("snapshots"):
        search.delete_leftovers(wanted, list(due))
    erase_from_topics(search)
    lake.catalog.wipe_log()

    beyond = _out_of_reach(search) + beyond
    return {
        erasure.id: _conclude(search, erasure, beyond, started_at)
        for erasure in search.erased.erasures
        if erasure.id in due
    }


def _adopt_earlier_erasures(project: Project) -> None:
    """The first release left vehicles in shared messages and in feature tables, so look again."""
    with project.lake.catalog.read() as tx:
        earlier = [e.id for e in Erased.stored(tx).erasures if not erasure_progress(tx, e.id)]
    for erasure_id in earlier:
        progress = ErasureProgress(found=True)
        with suppress(MissingFileError):
            receipt = project.lake.read(_receipt_path(erasure_id)).to_pybytes()
            removed = json.loads(receipt)["removed"]
            progress = ErasureProgress(Counter(removed), any(removed.values()))
            progress.receipted = _shown(progress)
        with project.lake.catalog.write() as tx:
            if not erasure_progress(tx, erasure_id):
                store_progress(tx, erasure_id, progress)
                set_cleared(tx, erasure_id, None)


def _erase_features(
    search: ErasureSearch, keep: bool
) -> tuple[Counter[tuple[str, str]], list[str]]:
    """What went, by erasure and kind, and the tables that are out of reach."""
    project = search.project
    counts: Counter[tuple[str, str]] = Counter()
    beyond = []
    for name, settings in project.settings.layers.items():
        if settings.postgis and settings.fields.vehicle_id and project.settings.postgis:
            with search.trying(f"the tables of the layer {name}"):
                done = project.feature_tables(name).erase(search.erased, keep)
                counts += done.counts
                beyond += done.out_of_reach
    return counts, list(dict.fromkeys(beyond))


def _out_of_reach(search: ErasureSearch) -> list[str]:
    project, named = search.project, list(OUT_OF_REACH)
    if project.settings.dagster.assets:
        named.append("what your own assets wrote, until they have run again for those days")
    for layer in project.layers:
        with suppress(RoadlakeError):  # Then it is named as unfinished, if it has any files.
            if not layer.codec.vehicle_field:
                named.append(f"the layer {layer.name}, which has no `fields.vehicle_id`")
            elif not _names_vehicles(layer):
                named.append(f"the layer {layer.name}, whose `fields.vehicle_id` finds no id")
        if layer.settings.codec == "ukis":
            named.append(
                f"the tables, rejects and dumps that ukis commands made of {layer.name}'s topic"
            )
    named += topics_out_of_reach(project)
    for processor in Embedded(project.lake.catalog).holding_data():
        named.append(f"the state of the processor {processor}, until the processor is ended")
    with search.trying("files outside the catalog"):
        named += search.outside_the_catalog()
    return named


def _names_vehicles(layer: Layer) -> bool:
    """Or has no records. Each schema's newest file stands for the others."""
    found = layer.live_files("records").with_only_columns(files.c.schema_hash, files.c.path)
    samples = dict(map(tuple, layer.readable_rows(found.order_by(files.c.archived_at))))
    tables = (read_table(layer.lake, path) for path in samples.values())
    return not samples or any(len(flattened(layer.codec.vehicles(t)).rows) for t in tables)


def _conclude(
    search: ErasureSearch, erasure: Erasure, beyond: list[str], started_at: int
) -> Receipt:
    """The receipt is stored before the erasure counts as finished."""
    lake, (start, end) = search.project.lake, erasure.period
    with lake.catalog.read() as tx:
        progress = _progress(tx, erasure.id)
        # To ask again for a vehicle that is gone already is no mistake.
        was_found = any(
            _progress(tx, other.id).found
            for other in search.erased.erasures
            if other.hash == erasure.hash and other.period.start < end and other.period.end > start
        )
    outcome = "unfinished" if search.problems else "erased" if was_found else "not_found"
    receipt = {
        "erasure": erasure.id,
        "outcome": outcome,
        "message": {"unfinished": UNFINISHED, "not_found": NOT_FOUND}.get(outcome),
        "time": iso_time(erasure.asked_at),
        "from": iso_time(start) if start != Period().start else None,
        "to": iso_time(end) if end != Period().end else None,
        "removed": _shown(progress),
        "unfinished": search.problems,
        "out_of_reach": beyond,
    }
    if search.problems or progress.receipted != receipt["removed"]:
        lake.storage.write(_receipt_path(erasure.id), json.dumps(receipt, indent=2).encode())
    with lake.catalog.write() as tx:
        shown, progress = _shown(progress), _progress(tx, erasure.id)
        progress.receipted = None if search.problems else shown
        if "snapshots" not in search.problems:
            progress.searched_at, progress.unsearched = started_at, sorted(search.unsearched)
        store_progress(tx, erasure.id, progress)
        set_cleared(tx, erasure.id, None if search.problems else started_at)
    return receipt


def _progress(tx: sa.Connection, erasure_id: str) -> ErasureProgress:
    return erasure_progress(tx, erasure_id) or ErasureProgress(found=True)


def _shown(progress: ErasureProgress) -> dict[str, int]:
    return {kind: progress.removed[kind] for kind in _KINDS}


def _receipt_path(erasure_id: str) -> str:
    return f"erasures/{erasure_id}.json"
