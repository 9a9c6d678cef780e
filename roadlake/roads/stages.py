"""The stages of a window, by the counter that each keeps."""

from typing import Literal

Stage = Literal["matched", "measured", "loaded"]
#: The counter that each stage reads.
STAGE_INPUTS: dict[Stage, str] = {"matched": "changes", "measured": "matched", "loaded": "measured"}
STAGES = tuple(STAGE_INPUTS)
#: The tables that each stage keeps in the lake.
KINDS: dict[Stage, tuple[str, ...]] = {"matched": ("pieces", "fixes"), "measured": ("speeds",)}
