"""Square cells of longitude and latitude, to tell roughly which places lie near some roads."""

from dataclasses import dataclass

import numpy as np

from roadlake.maps.runs import expand_runs, run_starts


@dataclass(frozen=True)
class DegreeGrid:
    """A cell's number is `row * columns + column`."""

    degrees: float

    @property
    def columns(self) -> int:
        return round(360 / self.degrees)

    def of(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        scale = 1 / self.degrees
        column, row = (np.floor(each * scale).astype(np.int64) for each in (lon + 180, lat + 90))
        return row * self.columns + column % self.columns

    def on_lines(self, lon: np.ndarray, lat: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The distinct cells along lines. Line `i` has the points `bounds[i]:bounds[i + 1]`."""
        east, north = np.diff(lon, append=0), np.diff(lat, append=0)
        east[bounds[1:] - 1] = north[bounds[1:] - 1] = 0
        east -= 360 * np.rint(east / 360)
        steps = (2 * np.maximum(np.abs(east), np.abs(north)) / self.degrees).astype(np.int64) + 1
        line, place = expand_runs(steps - 1)
        share = (place + 1) / steps[line]
        between = self.of(lon[line] + share * east[line], lat[line] + share * north[line])
        cells = np.append(self.of(lon, lat), between)
        return np.unique(cells[run_starts(cells)])

    def around(self, cells: np.ndarray) -> np.ndarray:
        """These and their neighbours, with repeats."""
        row, column = np.divmod(cells, self.columns)
        # Towards the poles cells get narrow, so more of them lie as near.
        lat_rad = np.radians(np.clip(row * self.degrees - 90, -85, 85))
        wide = np.ceil(0.7 / np.cos(lat_rad)).astype(np.int64)
        cell, place = expand_runs(2 * wide + 1)
        beside = row[cell] * self.columns + (column[cell] + place - wide[cell]) % self.columns
        return np.concatenate([beside - self.columns, beside, beside + self.columns])
