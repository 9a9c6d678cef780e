"""A vehicle that doubles back with its road is neither standing nor off the map."""

import numpy as np
import pytest

from roadlake.matching.tables import flattened
from tests.support.roads import Roads, drive
from tests.support.truth import kmh_by_way, match_by_window

KMH = 25


def serpentine(bends, leg_m, apart_m, is_split):
    """Its roads and corners. Split, each bend is a junction with a driveway."""
    corners = [(-500, 0)]
    for bend in range(bends):
        east, outwards = (0, -1) if bend % 2 else (leg_m, 1)
        tip = east + outwards * apart_m / 2, (bend + 0.5) * apart_m
        corners += [(east, bend * apart_m), tip, (east, (bend + 1) * apart_m)]
    corners.append((corners[-1][0] + (-300 if bends % 2 else 300), corners[-1][1] + 200))
    roads = Roads()
    roads.way(*corners)
    for east, north in corners[2::3] if is_split else ():
        roads.way((east, north), (east + np.sign(east) * 60, north), highway="service")
    return roads, np.array(corners)


def along(corners, **options):
    metres = np.append(0, np.hypot(*np.diff(corners, axis=0).T).cumsum())
    return drive(*np.column_stack([metres * 3.6 / KMH, corners]), **options)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("every_s", [1, 3, 5])
@pytest.mark.parametrize(("bends", "leg_m", "apart_m"), [(1, 60, 14), (3, 50, 20), (4, 65, 22)])
def test_hairpins_are_driven_in_one_piece_and_dispute_nothing(
    bends, leg_m, apart_m, every_s, is_split
):
    roads, corners = serpentine(bends, leg_m, apart_m, is_split)
    graph = roads.graph()
    for seed in range(8):
        fixes = roads.fixes(along(corners, every_s=every_s, noise_m=4, seed=seed)[seed:])
        pieces = match_by_window(graph, fixes, 60).pieces
        assert (len(pieces), len(flattened(pieces, "disputes"))) == (1, 0), seed
        assert set(kmh_by_way(graph, fixes)) == {1}, seed


@pytest.mark.parametrize("seed", range(4))
def test_fixes_that_wander_beside_a_hairpin_are_still_a_standstill(seed):
    roads, _ = serpentine(1, 60, 14, is_split=False)
    arriving = drive((0, -450, 0), (70, 45, 0))
    wandering = drive((75, 45, 0), (165, 45, 0), noise_m=18, seed=seed)
    leaving = drive((170, 45, 0), (175, 60, 14), (230, -210, 194))
    fixes = roads.fixes(np.vstack([arriving, wandering, leaving]))
    pieces = match_by_window(roads.graph(), fixes, 60).pieces
    assert pieces["distance_m"].to_pylist() == pytest.approx([866], rel=0.1)
