"""How thin evidence is mixed with what was expected.

All of it works on travel times, not speeds: times add up along a route, so their mean is the
one that predicts a trip.
"""

import numpy as np

# One pass differs from the next by a light or a turn, and by the driver's pace.
_PASS_NOISE_S = 12.0
_PASS_NOISE_SHARE = 0.25
_CHANCE_SIGMAS = 4.0
# A vehicle that only stood has not shown how long the whole segment takes.
_LEAST_PASSES = 0.5


def trust(
    passes: np.ndarray, taken_s: np.ndarray, expected_s: np.ndarray, doubt: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The factor on the expected time of one pass, and the share of it that is evidence.

    `passes` took `taken_s` in all. The expectation counts as `doubt` more passes, unless the
    difference is too great to be chance: a jam is believed at once.
    """
    noise_s = np.sqrt(_PASS_NOISE_S**2 + (_PASS_NOISE_SHARE * expected_s) ** 2)
    sigmas = (taken_s - passes * expected_s) / (noise_s * np.sqrt(np.maximum(passes, 1)))
    surprise = np.square(np.square(sigmas / _CHANCE_SIGMAS))  # Far quicker than a power.
    doubt = np.maximum(doubt * np.exp(-surprise), _LEAST_PASSES - passes)
    return (taken_s / expected_s + doubt) / (passes + doubt), passes / (passes + doubt)


def narrow_down(taken_s: np.ndarray, expected_s: np.ndarray, doubt_s: np.ndarray) -> np.ndarray:
    """The factor on expected times, from sums whose first axis is the neighbourhood's level.

    Each level starts from the wider one's answer, which counts as `doubt_s` of driving.
    """
    factor = np.ones(taken_s.shape[1:])
    for taken, expected in zip(taken_s, expected_s, strict=True):
        factor = (taken + doubt_s * factor) / (expected + doubt_s)
    return factor
