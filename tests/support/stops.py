"""Trips and stops, held against what the vehicles really did."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from roadlake.matching.matcher import match_windows
from roadlake.matching.tables import PIECES
from roadlake.roads.trips.joining import join_spells
from roadlake.roads.trips.spells import find_spells
from roadlake.roads.trips.tables import QUARTER_MS
from roadlake.settings.base import milliseconds
from roadlake.settings.matching import MatchingSettings
from roadlake.settings.trips import TripSettings
from roadlake.simulation.fleet import Fleet


class WholeTruth(Fleet):
    """Its truth also has what was driven beside the map's roads."""

    def _truth(self, traversals):
        traversals = traversals.copy()
        traversals["is_astray"] = False
        return super()._truth(traversals)


def starts_of(fixes, width_ms):
    return np.unique(fixes["timestamp"].cast(pa.int64()).to_numpy() // width_ms) * width_ms


def pieces_of(graph, fixes, window=timedelta(minutes=5)):
    starts = starts_of(fixes, milliseconds(window))
    return match_windows(graph, fixes, starts, MatchingSettings(window=window)).pieces


def trips_and_stops(fixes, pieces=None, window=timedelta(minutes=5)):
    """Two frames, with no project."""
    pieces = PIECES.empty_table() if pieces is None else pieces
    spells = find_spells(fixes, pieces, starts_of(fixes, QUARTER_MS), milliseconds(window))
    tables = join_spells(spells, milliseconds(TripSettings().stop), "car")
    return [table.to_pandas() for table in tables]


def _seconds_shared(ours, theirs):
    """For each of our rows, the most time that one of its vehicle's other rows shares with it."""
    pairs = ours.reset_index().merge(theirs, on="vehicle_id", suffixes=("", "_theirs"))
    shared = np.minimum(pairs["end"], pairs["end_theirs"])
    shared -= np.maximum(pairs["start"], pairs["start_theirs"])
    most = shared.dt.total_seconds().groupby(pairs["index"]).max()
    return most.reindex(ours.index, fill_value=0)


def _seconds(rows):
    return (rows["end"] - rows["start"]).dt.total_seconds()


def against_simulator(trips, stops, truth):
    """A stop is found, or true, if one on the other side covers half of it. A queue is no stop."""
    truth = truth.to_pandas().rename(columns={"stopped": "start", "resumed": "end"})
    parked = truth[truth["parked_s"] > 0][["vehicle_id", "start", "end"]]
    long = parked[_seconds(parked) > 300]
    driven, true = (rows.groupby("vehicle_id")["distance_m"].sum() for rows in (trips, truth))
    return {
        "long_stops": len(long),
        "found": (_seconds_shared(long, stops) >= _seconds(long) / 2).mean(),
        "stops": len(stops),
        "false": (_seconds_shared(stops, parked) < _seconds(stops) / 2).mean(),
        "distance_errors": driven.reindex(true.index, fill_value=0) / true - 1,
    }


def shares_whole(trips, fixes):
    """Of the trips over 1 km that `fixes` names: how many, the share that come back as one trip,
    and the share whose one trip has no other of them. A minute in common counts.
    """
    fixes = fixes.sort_values(["trip_id", "timestamp"])
    steps = fixes.groupby("trip_id")[["lon", "lat"]].diff()
    metres = 111_200 * np.hypot(steps["lon"] * np.cos(np.radians(fixes["lat"])), steps["lat"])
    named = fixes.assign(metres=metres).groupby("trip_id")
    named = named.agg(
        vehicle_id=("vehicle_id", "first"),
        start=("timestamp", "min"),
        end=("timestamp", "max"),
        metres=("metres", "sum"),
    )
    pairs = named.reset_index().merge(trips.reset_index(), on="vehicle_id", suffixes=("", "_ours"))
    shared = np.minimum(pairs["end"], pairs["end_ours"])
    shared -= np.maximum(pairs["start"], pairs["start_ours"])
    pairs = pairs[shared >= pd.Timedelta(minutes=1)]
    is_whole, is_alone = (~pairs.duplicated(name, keep=False) for name in ("trip_id", "index"))
    long = named.index[named["metres"] > 1000]
    return len(long), *(
        long.isin(pairs["trip_id"][ok]).mean() for ok in (is_whole, is_whole & is_alone)
    )
