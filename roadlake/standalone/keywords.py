"""The readers advise in options of the command line. Python's callers need them as keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from roadlake.errors import InputError

_WITH_VALUE = "timezone|date-order|time-unit|position-unit|crs|vehicle|layer"
_VALUE = r"EPSG:\d+|NAME|hhmmss|ddmm|dmy|e7"
_RESPELLINGS = [
    (r"--(column|field) (\w+)=(.*?)(?= fits no header)", r'\1s={"\2": "\3"}'),
    (r"--(column|field) (\w+)=(\w*)", r'\1s={"\2": "\3"}'),
    (r"\} columns=\{", ", "),
    (r"--(column|field)\b", r"\1s"),
    (rf"--({_WITH_VALUE}) ({_VALUE})\b", r'\1="\2"'),
    (rf"--({_WITH_VALUE})\b", r"\1="),
    (r"--(force|lat-first)\b", r"\1=True"),
    (r"\b(date|time|position|lat)-(order|unit|first)=", r"\1_\2="),
    (r"For a file of one vehicle, (pass \S+), or .*", r"For one vehicle, \1."),
    (r"\nTo keep a column of your own.*", ""),
]


def as_keywords(message: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        message = re.sub(pattern, replacement, message)
    return message


@contextmanager
def advising_in_keywords() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(as_keywords(str(error))) from None
