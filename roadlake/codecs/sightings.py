"""Which vehicles a record tells of at which times, and which items of its lists do so."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from roadlake.base.fixes import UTC_TIME
from roadlake.codecs.base import Sightings
from roadlake.codecs.editing import Item
from roadlake.codecs.paths import Found, Level, partners, ranks


@dataclass(frozen=True)
class Located:
    sightings: Sightings
    #: For each level of a path, the item that each sighting is in, or -1.
    by_vehicle: dict[tuple[str, Level], np.ndarray]
    by_time: dict[tuple[str, Level], np.ndarray]

    def items_to_remove(self, unwanted: np.ndarray) -> dict[int, list[Item] | None]:
        """By row, the items that hold nothing but unwanted sightings. None is the whole record."""
        rows = self.sightings.rows
        removals: dict[int, list[Item]] = defaultdict(list)
        left = unwanted.copy()
        for (path, level), numbers in (self.by_vehicle | self.by_time).items():
            keys = rows * (numbers.max(initial=0) + 2) + numbers + 1
            going = (numbers >= 0) & unwanted & ~np.isin(keys, keys[~unwanted])
            _add(removals, path, level, rows[going], numbers[going])
            left &= ~going
        # Vehicles that share a list of times cannot give up just one of them.
        for (path, level), numbers in reversed(self.by_vehicle.items()):
            going = left & (numbers >= 0)
            _add(removals, path, level, rows[going], numbers[going])
            left &= ~going
        whole = np.union1d(np.setdiff1d(rows[unwanted], rows[~unwanted]), rows[left])
        return {**removals, **dict.fromkeys(whole.tolist())}


def locate(vehicle_path: str, vehicles: Found, times: dict[str, Found]) -> Located:
    """`vehicles` are text, and `times` UTC times by their path."""
    pairs = {path: _pairs(vehicle_path, vehicles, path, found) for path, found in times.items()}
    dated = [np.arange(0), *(owners for owners, _ in pairs.values())]
    undated = np.setdiff1d(np.arange(len(vehicles.rows)), np.concatenate(dated))
    owners = np.concatenate([*dated, undated])
    moments = [times[path].values.take(chosen) for path, (_, chosen) in pairs.items()]
    by_time, start = {}, 0
    for path, (_, chosen) in pairs.items():
        for level, numbers in times[path].items.items():
            by_time[path, level] = spread = np.full(len(owners), -1)
            spread[start : start + len(chosen)] = numbers[chosen]
        start += len(chosen)
    return Located(
        Sightings(
            vehicles.rows[owners],
            vehicles.values.take(owners),
            pa.concat_arrays([*moments, pa.nulls(len(undated), UTC_TIME)]),
        ),
        {(vehicle_path, at): vehicles.items[at][owners] for at in sorted(vehicles.items)},
        by_time,
    )


def _pairs(
    vehicle_path: str, vehicles: Found, time_path: str, times: Found
) -> tuple[np.ndarray, np.ndarray]:
    first, counts = partners(vehicle_path, vehicles, time_path, times)
    owners = np.repeat(np.arange(len(first)), counts)
    return owners, first[owners] + ranks(owners)


def _add(
    removals: dict[int, list[Item]], path: str, level: Level, rows: np.ndarray, numbers: np.ndarray
) -> None:
    for row, number in set(zip(rows.tolist(), numbers.tolist(), strict=True)):
        removals[row].append(Item(path, level, number))
