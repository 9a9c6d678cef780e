"""Find names by what a person types: in any case and word order, without accents, or in part."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Unicode does not take these for a letter with an accent.
_PLAIN = {
    "ß": "ss",
    "æ": "ae",
    "œ": "oe",
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "\u0131": "i",
    "ς": "\u03c3",
}
_LEFT_OUT = "[\\p{Mn}'\u2019]"
_BETWEEN_WORDS = r"[^\p{L}\p{N}\p{M}]+"


class NameSearch:
    def __init__(self, names: pa.Array) -> None:
        self._folded = _folded(names)

    def find(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Those that hold each word of the text, ascending, and how badly each of them fits.

        That is 0 for the very name, 1 for whole words, 2 for their beginnings and 3 otherwise.
        """
        typed = _folded(pa.array([text]))[0].as_py()
        found, names = np.arange(len(self._folded)), self._folded
        # Folding leaves nothing that a pattern would take for more than itself.
        if not (words := set(typed.split())):
            return found[:0], found[:0]
        for word in words:
            has_it = _flags(pc.match_substring_regex(names, word))
            found, names = found[has_it], names.filter(has_it)
        misfit = 3 - _flags(pc.equal(names, typed))
        for pattern in ("(^| ){}", "(^| ){}( |$)"):
            each = (pc.match_substring_regex(names, pattern.format(word)) for word in words)
            misfit -= np.all(list(map(_flags, each)), axis=0)
        return found, misfit


def _folded(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    texts = pc.replace_substring_regex(texts, _LEFT_OUT, "")
    for letter, plain in _PLAIN.items():
        texts = pc.replace_substring(texts, letter, plain)
    return pc.utf8_trim(pc.replace_substring_regex(texts, _BETWEEN_WORDS, " "), " ")


def _flags(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
