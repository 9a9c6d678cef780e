import io
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from roadlake.base.fixes import FIXES, UTC_TIME
from roadlake.matching import matcher
from roadlake.matching.kernels.timing import SLOWEST_MPS
from roadlake.matching.matcher import match_traces, match_windows
from roadlake.matching.paths import piece_geometries, piece_nodes
from roadlake.matching.tables import MATCHED_FIXES, PIECES
from roadlake.roads.speeds import measure_speeds
from roadlake.settings.matching import MatchingSettings
from tests.support.roads import START_S, drive, segment_names, street_grid, turns
from tests.support.truth import match_by_window, totals

ROADS = street_grid(blocks=4)
ROADS.way((800, 800), (800.01, 800), (900, 850), (950, 800), (800, 800))
ROADS.way((0, 0), (100, 90), (200, 200), oneway="yes")
ROADS.restrict(1, (200, 0), 4, "no_left_turn")
GRAPH = ROADS.graph()
SETTINGS = MatchingSettings(window="1 min", max_gap="90 s", parking="40 s")


@st.composite
def unruly_fleets(draw):
    """Drives with stops, gaps, jumps, shared times, missing positions and trips off the map."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    tables = []
    for vehicle in range(draw(st.integers(1, 4))):
        moves = rng.choice([(0, 0), (200, 0), (-200, 0), (0, 200), (0, -200), (70, 70)], 14)
        seconds = np.cumsum(rng.choice([3, 15, 25, 60], 14))
        waypoints = np.column_stack([seconds, 400 + np.cumsum(moves, axis=0)])
        every_s, noise_m = draw(st.sampled_from([0.5, 2, 15, 40])), draw(st.integers(0, 25))
        rows = drive(*waypoints, every_s=every_s, noise_m=noise_m, seed=rng)
        rows[rng.random(len(rows)) < 0.03, 1] += rng.choice([150, 5000, np.nan])
        rows[rng.random(len(rows)) < 0.03, 0] -= every_s
        rows[rng.integers(len(rows)) :, 0] += rng.choice([0, 50, 200])
        optional = {
            name: rng.choice([np.nan, -1, 0, 10, 90, np.inf], len(rows)) for name in FIXES.names[4:]
        }
        tables.append(ROADS.fixes(rows, f"van {vehicle}", **optional))
    return pa.concat_tables(tables)


def time_ms(table, name="timestamp"):
    return table[name].cast(pa.int64()).to_numpy()


def windows_of(fixes):
    return np.unique(time_ms(fixes) // 60_000 * 60_000)


@given(unruly_fleets(), st.integers(0, 2**32))
def test_a_window_depends_only_on_the_set_of_fixes_within_its_margins(fixes, seed):
    rng = np.random.default_rng(seed)
    together = match_windows(GRAPH, fixes, windows_of(fixes), SETTINGS, threads=1)
    for start_ms in rng.choice(windows_of(fixes), 3):
        since_ms = time_ms(fixes) - start_ms
        rows = np.flatnonzero((since_ms >= -90_000) & (since_ms < 100_000))
        resent = fixes.take(rng.permutation([*rows, *rng.choice(rows, 5)]))

        alone = match_windows(GRAPH, resent, np.array([start_ms]), SETTINGS)

        is_window = pc.field("window_start") == pa.scalar(int(start_ms), UTC_TIME)
        assert alone == tuple(table.filter(is_window) for table in together)


@given(unruly_fleets())
def test_threads_and_the_size_of_tasks_change_nothing(fixes):
    expected = match_windows(GRAPH, fixes, windows_of(fixes), SETTINGS, threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matcher, "_FIXES_PER_TASK", 200)
        assert match_windows(GRAPH, fixes, windows_of(fixes), SETTINGS, threads=3) == expected


@given(unruly_fleets(), st.booleans())
def test_any_input_gives_consistent_tables(fixes, whole):
    if whole:
        pieces, places = match_traces(GRAPH, fixes, SETTINGS)
    else:
        pieces, places = match_windows(GRAPH, fixes, windows_of(fixes), SETTINGS)

    assert len(places) == len(fixes.group_by(FIXES.names[:4]).aggregate([]))
    assert places["segment"].is_valid() == places["reason"].is_null()
    assert sum(pieces["fixes"].to_pylist()) == places["reason"].null_count
    names, joined = segment_names(GRAPH), turns(GRAPH, only_legal=False)
    for piece in pieces.to_pylist():
        for a, b in itertools.pairwise(piece["segments"]):
            assert (*names[a], names[b][1]) in joined
        driven_m = np.subtract(piece["exit_m"], piece["entry_m"])
        assert driven_m.sum() == pytest.approx(piece["distance_m"], abs=0.02)
        assert min(piece["entry_m"]) >= 0 and driven_m.min() >= 0
        assert np.all(piece["exit_m"] <= GRAPH.segment_length_m[piece["segments"]] + 0.001)
        at_a_crawl_m = SLOWEST_MPS * np.array(piece["measured_s"])
        assert np.all(piece["measured_m"] <= np.maximum(driven_m, at_a_crawl_m) + 0.001)
        assert np.all(np.array(piece["measured_m"]) <= 55.01 * np.array(piece["measured_s"]))
        times = [piece["start"], *piece["exit_time"]]
        assert times == [*piece["entry_time"], piece["end"]] == sorted(times)
        assert 0 <= piece["confidence"] <= 1
    lines = shapely.from_wkb(piece_geometries(GRAPH, pieces).to_pylist())
    assert len(lines) == len(pieces) and shapely.is_valid(lines).all()
    assert all(len(nodes) >= 2 for nodes in piece_nodes(GRAPH, pieces).to_pylist())
    speeds = measure_speeds(pieces)
    assert np.all(speeds["duration_s"].to_numpy() > 0) and np.all(
        speeds["distance_m"].to_numpy() > 0
    )


def test_neighbouring_windows_join_up():
    fixes = ROADS.fixes(drive((0, 50, 200), (110, 600, 200), (220, 600, 750), every_s=7, noise_m=5))
    pieces = match_by_window(GRAPH, fixes, minutes=1).pieces
    assert pieces["continues"].to_pylist() == [False, True, True, True]
    for before, after in itertools.pairwise(pieces.to_pylist()):
        assert before["end"] == after["start"] < after["window_start"] <= after["end"]
        assert before["segments"][-1] == after["segments"][0]
        assert before["exit_m"][-1] == pytest.approx(after["entry_m"][0], abs=0.01)
    whole = match_traces(GRAPH, fixes, MatchingSettings()).pieces
    assert totals(pieces) == pytest.approx(totals(whole), abs=0.05)


def test_no_fixes_and_empty_windows_give_empty_tables():
    empty = (PIECES.empty_table(), MATCHED_FIXES.empty_table())
    assert match_traces(GRAPH, FIXES.empty_table(), SETTINGS) == empty
    assert match_traces(GRAPH, pa.Table.from_batches([], FIXES), SETTINGS) == empty
    no_chunks = pa.Table.from_batches([], PIECES)
    assert len(measure_speeds(no_chunks)) == len(piece_geometries(GRAPH, no_chunks)) == 0
    assert match_windows(GRAPH, FIXES.empty_table(), np.array([0]), SETTINGS) == empty
    assert match_windows(GRAPH, ROADS.fixes([(0, 0, 0)]), np.array([0]), SETTINGS) == empty
    assert len(piece_nodes(GRAPH, empty[0])) == len(piece_geometries(GRAPH, empty[0])) == 0


def test_tables_in_chunks_give_the_same_results():
    def in_chunks(table):
        return pa.concat_tables([table.slice(0, 1), table.slice(1, 2), table.slice(3)])

    rows = drive((0, 50, 200), (110, 600, 200), (220, 600, 750))
    fixes = pa.concat_tables([ROADS.fixes(rows, name) for name in "ba"]).combine_chunks()
    pieces = match_by_window(GRAPH, fixes, minutes=1).pieces
    assert match_by_window(GRAPH, in_chunks(fixes), minutes=1).pieces == pieces
    assert measure_speeds(in_chunks(pieces)) == measure_speeds(pieces)
    for derive in (piece_nodes, piece_geometries):
        assert derive(GRAPH, in_chunks(pieces)) == derive(GRAPH, pieces)


def test_a_window_that_starts_off_the_clock_is_refused():
    with pytest.raises(ValueError, match="multiple"):
        match_windows(GRAPH, ROADS.fixes([(0, 0, 0)]), np.array([START_S * 1000 + 1]), SETTINGS)


def test_the_tables_come_back_from_parquet_unchanged():
    for table in match_by_window(GRAPH, ROADS.fixes(drive((0, 50, 200), (70, 750, 200))), 1):
        pq.write_table(table, file := io.BytesIO())
        assert pq.read_table(file) == table
