"""Check all files of an import first, so that a refusal leaves nothing half done."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from roadlake.archive.file_versions import FileVersion, relying_on
from roadlake.archive.fixes import read_fixes
from roadlake.archive.importing import FeedImport, FileImport, NewRows
from roadlake.archive.landing import Landed
from roadlake.archive.layer import Layer
from roadlake.archive.placing import place
from roadlake.archive.tracefiles.absurd import Namesakes
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.base.clock import day_of
from roadlake.base.fixes import FIXES
from roadlake.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Rehearsal:
    """What the import of a file would do."""

    landed: Landed = field(default_factory=Landed)
    #: The header taken for each field.
    columns: dict[str, str] = field(default_factory=dict)
    #: Rows that the layer has already, and those of an earlier version that the file lacks.
    held: int = 0
    lacking: int = 0
    #: New fixes that their device flagged, which are archived and not matched.
    invalid: int = 0
    first_problem: str = ""
    is_empty: bool = False
    #: Of a feed, which is one record.
    vehicles: int = 0


def rehearse_all(
    imports: list[FileImport], options: ReadOptions, skip_bad_rows: bool, going: Collection[str]
) -> list[Rehearsal]:
    """`going` are the sources that they replace."""
    namesakes = Namesakes()
    rehearsals = [rehearse(each, options, skip_bad_rows, going, namesakes) for each in imports]
    if not any(each.landed.rows or each.held for each in rehearsals):
        causes = [each.first_problem for each in rehearsals if each.first_problem]
        empty = f"{imports[0].file.name}: it has no rows." if imports else "No file holds fixes."
        raise InputError(f"{[*causes, empty][0]}\nNo row gave a fix, so nothing was imported.")

    def archived(minutes: set[int], vehicles: list[str]) -> pa.Table:
        tables = read_fixes(imports[0].layer, minutes, vehicles, profile=None)
        return pa.concat_tables([FIXES.empty_table(), *tables])

    namesakes.check(None if going else archived)
    if going and not options.force:
        _refuse_lopsided(imports, rehearsals, options)
    return rehearsals


def rehearse(
    each: FileImport,
    options: ReadOptions,
    skip_bad_rows: bool,
    going: Collection[str] = (),
    namesakes: Namesakes | None = None,
) -> Rehearsal:
    """Raises for the first unreadable row, unless those are skipped."""
    if isinstance(each, FeedImport):
        return _rehearse_feed(each, skip_bad_rows, going)
    result, file, now = Rehearsal(), each.file, each.layer.lake.catalog.now_ms()
    landed, earlier = result.landed, None
    for new in each.new_rows(options, now, going, rehearsing=True):
        rows, earlier = new.of, new.earlier
        if not result.columns and namesakes is not None:
            namesakes.note(file.name, rows)
        result.columns = rows.layout.columns
        result.held += len(rows.numbers) - len(new.records)
        if not skip_bad_rows:
            _refuse_bad_rows(each, new, now)
        landed.count(placed := place(each.layer, new.records, now, new.problems))
        if "valid" in new.records.column_names:
            result.invalid += new.records["valid"].combine_chunks().false_count
        if len(placed.quarantine) and not result.first_problem:
            number, reason = (placed.quarantine[name][0].as_py() for name in ("_offset", "reason"))
            at = int(np.searchsorted(rows.numbers, number))
            result.first_problem = file.problem(replace(rows, problems={at: reason}), at)
        log.info("Checking %s: %d rows so far", file.name, result.held + landed.rows)
    if earlier and not options.force and (version := earlier.corrected):
        raise InputError(
            f"{file.name}: it corrects positions that were imported from {_path(version)}.\n"
            "Nothing was imported. To put it in that file's place, import it from that path with "
            "--replace. To keep both, add --force."
        )
    result.lacking, result.is_empty = earlier.lacking if earlier else 0, not result.columns
    return result


def refuse_if_needed(layer: Layer, going: Collection[str]) -> None:
    if later := going and relying_on(layer, going):
        raise InputError(
            f"{_path(later)} was imported later, and would lose the rows that it shares with "
            "these files.\nNothing was removed. Undo that import first, or add --force."
        )


def _rehearse_feed(each: FeedImport, skip_bad_rows: bool, going: Collection[str]) -> Rehearsal:
    if each.source.source not in going and each.is_done():
        return Rehearsal(held=1)
    if not (placed := each.placed(each.layer.lake.catalog.now_ms())):
        return Rehearsal(is_empty=True)
    result = Rehearsal()
    for reason in placed.quarantine["reason"].to_pylist():
        result.first_problem = f"{each.file.name}: {reason}."
        if not skip_bad_rows:
            raise InputError(
                f"{result.first_problem}\nNothing was imported. To set such files aside in the "
                "quarantine, add --skip-bad-rows."
            )
    result.landed.count(placed)
    for group in placed.groups:
        valid = each.layer.codec.rows(group.table).table["valid"].combine_chunks()
        result.vehicles, result.invalid = len(valid), valid.false_count
    log.info("Checked %s", each.file.name)
    return result


def _refuse_bad_rows(each: FileImport, new: NewRows, now: int) -> None:
    for at in (at for at in new.of.refusing if new.is_new[at]):
        raise InputError(
            f"{each.file.problem(new.of, at)}\nNothing was imported. To set such rows aside in "
            "the quarantine, add --skip-bad-rows."
        )
    times = new.of.fixes["timestamp"].drop_null().cast(pa.int64()).to_numpy()
    earliest, latest = each.layer.plausible_times(now)
    for where, remedy in [
        (times < earliest, "If that is right, set the layer's `earliest`."),
        (times > latest, "That is in the future."),
    ]:
        if 2 * where.sum() > len(times) and len(new.records) and not new.of.layout.options.force:
            day = day_of(max(int(np.median(times[where])), 0))
            raise InputError(
                f"{each.file.name}: most times in {new.of.layout.headers['timestamp']!r} lie "
                f"around {day}. {remedy}\nNothing was imported. If the date has a column of its "
                "own, add --column date=HEADER; for another unit, --time-unit."
            )


def _refuse_lopsided(
    imports: list[FileImport], rehearsals: list[Rehearsal], options: ReadOptions
) -> None:
    """A path that each day's export overwrites has all of history as its earlier versions."""
    rows: Counter[str] = Counter()
    for each, rehearsal in zip(imports, rehearsals, strict=True):
        rows[each.file.path] += rehearsal.landed.rows + rehearsal.landed.quarantined
    for each in imports:
        earlier = each.versions(earlier_too=True, only_its_table=bool(options.table))
        if (replaced := sum(v.records for v in earlier.values())) > 2 * rows[each.file.path]:
            raise InputError(
                f"{each.file.path}: its {rows[each.file.path]:,} rows would replace {replaced:,} "
                "that were imported from this path.\nNothing was changed. If that is meant, add "
                "--force."
            )


def _path(version: FileVersion) -> str:
    return version.name or "a file whose name was erased"
