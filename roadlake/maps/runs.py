"""Lists of lists held as one flat array and the index at which each list begins."""

import numpy as np


def run_bounds(sizes: np.ndarray) -> np.ndarray:
    """Run `i` spans `bounds[i]:bounds[i + 1]`."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def expand_runs(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every item of every run: the run's number and the item's place within it."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    return run, np.arange(len(run)) - run_bounds(sizes)[run]


def walk(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All integers from each `first` to its `last`, up or down, and the bounds of those runs."""
    sizes = np.abs(last - first) + 1
    run, place = expand_runs(sizes)
    return first[run] + place * np.sign(last - first)[run], run_bounds(sizes)


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """True for each row whose keys differ from those of the row before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts
