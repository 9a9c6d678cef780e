"""Read the words that producers have for kinds of vehicle."""

import pyarrow as pa
import pyarrow.compute as pc

from roadlake.codecs.values import to_text
from roadlake.settings.choices import VEHICLE_PROFILES

_OTHER_WORDS = {
    "car": "auto automobile motorcar passengercar taxi cab van minivan pickup suv",
    "truck": "lorry hgv heavygoodsvehicle semi semitruck",
    "bus": "coach minibus trolleybus",
    "bike": "bicycle cycle ebike cargobike pedelec",
}
_PROFILES = {word: name for name, words in _OTHER_WORDS.items() for word in [name, *words.split()]}
# `default` is Traccar's category for a device that was given none.
_BLANKS = ["", "default"]


def to_profiles(values: pa.Array, default: str) -> pa.StringArray:
    """A word that names no profile stays as it is, so that it can be found in the archive."""
    text = pc.if_else(values.is_valid(), to_text(values).fill_null("?"), "").dictionary_encode()
    words = pc.replace_substring_regex(pc.utf8_lower(text.dictionary), r"[\s\pZ_-]", "")
    named = pa.array(_PROFILES.values()).take(pc.index_in(words, pa.array(list(_PROFILES))))
    is_blank = pc.is_in(words, pa.array(_BLANKS))
    profiles = pc.if_else(is_blank, default, pc.coalesce(named, text.dictionary))
    return profiles.take(text.indices)


def profiles_of(fixes: pa.Table, default: str) -> pa.StringArray:
    """Of the fixes that a codec gave."""
    if "profile" not in fixes.column_names:
        return pa.repeat(default, len(fixes))
    return to_profiles(fixes["profile"].combine_chunks(), default)


def count_unknown(fixes: pa.Table) -> int:
    return int(pc.is_in(profiles_of(fixes, "car"), pa.array(VEHICLE_PROFILES)).false_count)
