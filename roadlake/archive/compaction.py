"""Give a layer's records better files: sorted into cells, merged, and in today's layout."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import sqlalchemy as sa

from roadlake.archive.cells import changed_cells, mark_seen, read_cell, show_at_once
from roadlake.archive.committing import commit, key_set, new_batch, replace_file
from roadlake.archive.contents import Content, contents_in, mixed_files
from roadlake.archive.formats import read_checked
from roadlake.archive.layer import Layer
from roadlake.base.clock import DAY_MS, MINUTE_MS, Period, has_passed
from roadlake.base.failures import FILE_ERRORS, Failures
from roadlake.base.portions import split_by_size
from roadlake.base.retry import despite_conflicts
from roadlake.codecs.schemas import merge_tables
from roadlake.errors import ConflictError, SettingsError
from roadlake.lake.catalog.database import get_fact, set_fact
from roadlake.lake.catalog.schema import files
from roadlake.lake.merging import due_for_rewrite, worth_merging

log = logging.getLogger(__name__)

# Live windows are matched meanwhile, and so read a few mixed files and not those of every cell.
_MIXED_FOR_MS = 15 * MINUTE_MS
_MAX_BYTES_AT_ONCE = 128 << 20
_MAX_FILES_AT_ONCE = 1000
_IN_STREAM_ORDER = [(name, "ascending") for name in ("_source", "_partition", "_offset")]


def compact(layer: Layer, at_once: bool = True) -> int:
    """Returns how many files were merged away."""
    failures = Failures()
    saved = _merge_alike(layer, layer.readable_rows(layer.live_files("quarantine")), failures)
    _sort(layer, failures, at_once)
    if layer.settings.format == "parquet":
        for file in due_for_rewrite(layer.lake, layer.name, ["records"], at_once):
            with suppress(ConflictError):
                _rewrite(layer, [file], failures)
    for day, tile in changed_cells(layer, "compacted", Period()):
        cell, known = read_cell(layer, day, tile), len(failures.errors)
        saved += _merge_alike(layer, cell.files, failures)
        if len(failures.errors) == known:
            mark_seen(layer, "compacted", [cell])
    failures.raise_any()
    return saved


def retype(layer: Layer, file: sa.Row, change: Callable[[pa.Table], pa.Table]) -> None:
    """`change` gives its columns other types, and keeps every value."""
    table = change(read_checked(layer.lake, file))
    replace_file(layer, file, contents_in(layer, file, table), effect="layout")


def sorting_is_due(layer: Layer, at_once: bool) -> bool:
    """A file that could not be sorted waits for the next ones."""
    now = layer.lake.catalog.now_ms()
    with layer.lake.catalog.read() as tx:
        tried = int(get_fact(tx, _fact(layer)) or 0)
        new = mixed_files(layer.name).where(files.c.state_since >= (tried if tried <= now else 0))
        if (oldest := tx.scalar(new.with_only_columns(sa.func.min(files.c.state_since)))) is None:
            return False
        try:
            layer.check_readable(tx)
        except SettingsError:  # `reindex` replaces them.
            return False
    return at_once or not tried or has_passed(2 * _MIXED_FOR_MS, oldest, now)


def sort_into_cells(layer: Layer, at_once: bool = True) -> None:
    """A damaged file stays as it is, and upkeep names it."""
    if sorting_is_due(layer, at_once):
        _sort(layer, Failures(), at_once)


def portions(found: Iterable[sa.Row]) -> Iterator[list[sa.Row]]:
    """Files that fit in memory together. They share a day of archiving, so `ttl` stays true."""
    return split_by_size(
        sorted(found, key=lambda file: (file.archived_at, file.path)),
        lambda file: file.memory_bytes,
        _MAX_BYTES_AT_ONCE,
        _MAX_FILES_AT_ONCE,
        group=lambda file: file.archived_at // DAY_MS,
    )


def replacing(portion: list[sa.Row]) -> dict[str, object]:
    archived_at = max(file.archived_at for file in portion)
    return {"drops": [file.id for file in portion], "archived_at": archived_at}


def _sort(layer: Layer, failures: Failures, at_once: bool) -> None:
    """Unless `at_once`, the newest files stay, but for a layer's first."""
    catalog, now = layer.lake.catalog, layer.lake.catalog.now_ms()
    before = now - _MIXED_FOR_MS * (not at_once and bool(catalog.fact(_fact(layer))))

    def sort_the_rest() -> None:
        old = mixed_files(layer.name).where(~files.c.state_since.between(before + 1, now))
        for portion in portions(catalog.rows(old)):
            _rewrite(layer, portion, failures)

    if catalog.rows(mixed_files(layer.name).limit(1)):
        despite_conflicts(sort_the_rest)
        with catalog.write() as tx:
            set_fact(tx, _fact(layer), str(before))
            show_at_once(tx, layer.name)


def _merge_alike(layer: Layer, found: Sequence[sa.Row], failures: Failures) -> int:
    alike = defaultdict(list)
    for file in found:
        alike[file.key_set].append(file)
    saved = 0
    for portion in (portion for same_keys in alike.values() for portion in portions(same_keys)):
        if chosen := worth_merging(portion, lambda file: file.size):
            with suppress(ConflictError):  # Whoever won has changed the cell, so it stays due.
                saved += _rewrite(layer, chosen, failures, must_merge=True)
    return saved


def _rewrite(
    layer: Layer, listed: list[sa.Row], failures: Failures, must_merge: bool = False
) -> int:
    """Records with the same keys come into one file. Returns how many fewer files that makes."""
    alike: dict[str, list[Content]] = defaultdict(list)
    portion, saved = [], 0
    sound = failures.read_sound(listed, partial(read_checked, layer.lake))
    for file, table in zip(*sound, strict=True):
        with failures.noting(*FILE_ERRORS):
            for content in contents_in(layer, file, table):
                alike[key_set(content[1])].append(content)
            portion.append(file)
        if len(alike) >= _MAX_FILES_AT_ONCE:  # A commit must stay short.
            saved += _commit(layer, portion, alike.values(), must_merge)
            portion, alike = [], defaultdict(list)
    return saved + _commit(layer, portion, alike.values(), must_merge)


def _commit(
    layer: Layer, portion: list[sa.Row], groups: Iterable[list[Content]], must_merge: bool
) -> int:
    contents = [
        (_in_order(layer, table), group[0][1])
        for group in groups
        for table in merge_tables([table for table, _ in group])
    ]
    if not portion or (must_merge and len(contents) == len(portion)):
        return 0
    commit(layer, new_batch(layer, effect="layout", **replacing(portion)), contents)
    log.info("%s: rewrote %d files as %d", layer.name, len(portion), len(contents))
    return len(portion) - len(contents)


def _in_order(layer: Layer, table: pa.Table) -> pa.Table:
    """Every commit sorts single fixes by their vehicle."""
    is_fixes = layer.settings.holds_single_fixes and "reason" not in table.column_names
    return table if is_fixes else table.sort_by(_IN_STREAM_ORDER)


def _fact(layer: Layer) -> str:
    return f"sorted_at:{layer.name}"
