"""Say so when many fixes find no road, and why."""

from collections import Counter

_LEAST_SHARE_MATCHED = 0.7
_LEAST_SHARE_NAMED = 0.05
_CAUSES = {
    "outside_map": "outside the map: add one that covers them, or see if lon and lat are swapped",
    "off_road": "where the map has no road: in yards, or on what `roadlake map errors` lists",
}


def unmatched_problem(totals: Counter[str]) -> str | None:
    """Of the totals of some days."""
    fixes = totals["fixes"] - totals["failed"]
    if totals["matched"] >= _LEAST_SHARE_MATCHED * fixes:
        return None
    causes = [
        f"{totals[cause] / fixes:.0%} are {advice}."
        for cause, advice in _CAUSES.items()
        if totals[cause] >= _LEAST_SHARE_NAMED * fixes
    ]
    advice = " ".join(causes) or "`roadlake match` on some of them gives the reasons."
    return f"only {totals['matched'] / fixes:.1%} of the fixes lie on a road. {advice}"
