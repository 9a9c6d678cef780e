"""The applications that come installed: the rate of a counter, and the mean of values."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from roadlake.apps.application import MessageBatch
from roadlake.apps.windows import Window
from roadlake.base.clock import DAY_MS, iso_time, to_ms
from roadlake.errors import InputError

# Values are held as whole multiples of this part of one.
_PARTS = 10**18
_LARGEST = Decimal("1e100")


class _Sample(NamedTuple):
    ms: int
    series: str
    labels: Any
    parts: int


class TrafficRate:
    """A counter's increase per second. A value that falls means a restart from zero."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        self._window = Window.of(arguments)

    def process(self, batch: MessageBatch) -> None:
        for sample, state, earlier_ms in _in_order(batch):
            if sample.ms == earlier_ms:
                batch.skipped["a second sample of the same time"] += 1
                continue
            earlier, state["value"] = state.get("value"), sample.parts
            if earlier is not None and earlier_ms is not None:
                increase = sample.parts - earlier if sample.parts >= earlier else sample.parts
                elapsed = (sample.ms - earlier_ms) * _PARTS // 1000
                for ms, rate in self._window.add(state, sample.ms, increase, elapsed):
                    batch.results.append(_result("TrafficRate", sample, ms, rate))


class TrafficAverage:
    """The mean of each window. A lone argument of any name is its size in records."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        if len(arguments) == 1 and not {"window-class", "window-type"} & set(arguments):
            arguments = {"interval": next(iter(arguments.values()))}
        if "interval" not in arguments:
            raise InputError("TrafficAverage needs the argument interval, its window's size.")
        self._window = Window.of(arguments)

    def process(self, batch: MessageBatch) -> None:
        for sample, state, _ in _in_order(batch):
            for ms, mean in self._window.add(state, sample.ms, sample.parts, _PARTS):
                batch.results.append(_result("TrafficAverage", sample, ms, mean))


def _in_order(batch: MessageBatch) -> Iterator[tuple[_Sample, dict[str, Any], int | None]]:
    """Each usable sample, with its series' state and the time of the sample before it."""
    samples = []
    for message in batch.messages:
        try:
            samples.append(_read(message))
        except (KeyError, TypeError, ValueError, ArithmeticError, RecursionError):
            batch.skipped["no sample with a time and a finite value"] += 1
    for sample in sorted(samples, key=lambda sample: sample.ms):
        # One such time would make all that follows seem late.
        if not 0 <= sample.ms <= batch.now_ms + DAY_MS:
            batch.skipped["a time before 1970 or over a day ahead"] += 1
            continue
        state = batch.state.setdefault(sample.series, {})
        earlier_ms = state.get("ms")
        if earlier_ms is not None and sample.ms < earlier_ms:
            batch.skipped["older than a sample already processed"] += 1
            continue
        state["ms"] = sample.ms
        yield sample, state, earlier_ms


def _read(message: dict[str, Any]) -> _Sample:
    """A Prometheus sample, or a result of ours."""
    if isinstance(message["value"], list):
        seconds, value = message["value"]
        ms = round(float(seconds) * 1000)
    else:
        moment, value = datetime.fromisoformat(message["timestamp"]), message["value"]
        ms = to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    number, labels = Decimal(str(value)), message.get("metric", {})
    if not abs(number) < _LARGEST:
        raise ValueError
    series = json.dumps(labels, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return _Sample(ms, series, labels, int(number * _PARTS))


def _result(name: str, sample: _Sample, ms: int, value: float) -> tuple[str, dict[str, Any]]:
    result = {"metric_name": name, "metric": sample.labels, "value": value}
    return sample.series, result | {"timestamp": iso_time(ms)}
