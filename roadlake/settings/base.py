"""Building blocks of `roadlake.yaml`, shared by the parts that own a section of it."""

import difflib
import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    model_validator,
)

_SECONDS_PER_UNIT = {
    spelling: seconds
    for spellings, seconds in [
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
        ("y year years", 365 * 86400),
    ]
    for spelling in spellings.split()
}


def parse_duration(text: object) -> timedelta:
    """Read `30 s`, `5 min` or `7 days`. A bare number is refused: its unit would be a guess."""
    if isinstance(text, timedelta):
        return text
    found = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*", str(text).lower())
    if not found or found[2] not in _SECONDS_PER_UNIT:
        raise ValueError(f"{text!r} is not a duration; write it like 30 s, 5 min or 7 days")
    seconds = float(found[1]) * _SECONDS_PER_UNIT[found[2]]
    if seconds > 1000 * _SECONDS_PER_UNIT["year"]:
        raise ValueError(f"{text!r} is longer than the limit of 1000 years")
    return timedelta(seconds=seconds)


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]


def secret_like(shape: str, rule: str) -> AfterValidator:
    """Checks an address that may hold a password. The error is `rule`, and quotes nothing."""

    def check(url: SecretStr) -> SecretStr:
        if not re.fullmatch(shape, url.get_secret_value()):
            raise ValueError(rule)
        return url

    return AfterValidator(check)


def milliseconds(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)


def suggestion(name: object, known: list[str]) -> str:
    """What to tell someone who typed `name` where one of `known` belongs."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return f"choose from {', '.join(known)}" if known else "there is none to choose from"


class Section(BaseModel):
    """A group of settings that refuses unknown names and suggests the nearest."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given if isinstance(given, dict) else ():
            if name not in known:
                raise ValueError(f"unknown setting {name!r}; {suggestion(name, known)}")
        return given
