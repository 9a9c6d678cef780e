"""A share of a topic's partitions or of a window's vehicles, for one of several runs."""

from typing import NamedTuple, Self

from roadlake.errors import InputError


class Shard(NamedTuple):
    #: From 0.
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number + 1}/{self.total}"

    @classmethod
    def parse(cls, text: str) -> Self:
        place, _, total = text.partition("/")
        if not (place.isdecimal() and total.isdecimal() and 1 <= int(place) <= int(total)):
            raise InputError(f"The shard {text!r} must look like 1/4, the first of four.")
        return cls(int(place) - 1, int(total))

    def holds(self, key: int) -> bool:
        return key % self.total == self.number


WHOLE = Shard(0, 1)


def shards_of(total: int) -> list[Shard]:
    return [Shard(number, total) for number in range(total)]
