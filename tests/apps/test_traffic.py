import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadlake.apps.application import MessageBatch
from roadlake.apps.traffic import TrafficAverage, TrafficRate
from roadlake.errors import InputError

NOW_MS = 1_700_000_000_000
# It gains 10, 20, 30, then restarts and gains 40, 50 and 60.
COUNTER = [(0, 100), (10, 110), (20, 130), (30, 160), (40, 40), (50, 90), (60, 150)]


def samples(pairs, **labels):
    return [{"metric": labels, "value": [seconds, str(value)]} for seconds, value in pairs]


def window(kind, motion, interval):
    return {"window-class": kind, "window-type": motion, "interval": str(interval)}


def run(application, messages, state=None):
    batch = MessageBatch(messages, {} if state is None else state, NOW_MS)
    application.process(batch)
    return batch


def values(batch):
    return [result["value"] for _, result in batch.results]


@pytest.mark.parametrize(
    ("arguments", "seconds", "rates"),
    [
        ({}, [10, 20, 30, 40, 50, 60], [1, 2, 3, 4, 5, 6]),
        (window("count", "tumble", 3), [30, 60], [2, 5]),
        (window("count", "slide", 3), [30, 40, 50, 60], [2, 3, 4, 5]),
        (window("time", "tumble", 20), [20, 40, 60], [1.5, 3.5, 5.5]),
        (window("time", "tumble", 25), [25, 50], [1.5, 4]),
        (window("Time", "SLIDE", 20), [10, 20, 30, 40, 50, 60], [1, 1.5, 2.5, 3.5, 4.5, 5.5]),
    ],
)
def test_each_window_gives_the_known_rates_across_a_counter_reset(arguments, seconds, rates):
    batch = run(TrafficRate(arguments), samples(COUNTER))

    assert values(batch) == rates
    stamps = [f"1970-01-01T00:{s // 60:02}:{s % 60:02}.000Z" for s in seconds]
    assert [result["timestamp"] for _, result in batch.results] == stamps


def test_series_are_kept_apart_whatever_the_order_of_their_labels():
    messages = samples([(0, 0)], a="1", b="2") + samples([(1, 50), (2, 57)], a="9")
    batch = run(TrafficRate({}), messages + samples([(4, 8)], b="2", a="1"))

    assert [(r["metric"]["a"], r["value"]) for _, r in batch.results] == [("9", 7), ("1", 2)]


def test_a_64_bit_counter_loses_no_digit():
    assert values(run(TrafficRate({}), samples([(0, 2**64 - 4), (2, 2**64 - 1)]))) == [1.5]


def test_bad_repeated_late_and_future_samples_are_counted_and_change_no_rate():
    state, bad = {}, [(5, "NaN"), (5, "+Inf"), (5, "1e999999999"), ("x", 1), (1e999, 1)]
    junk = [{}, {"value": []}, {"value": 1}, *samples(bad), *samples([(10, 110), (NOW_MS, 5)])]
    first = run(TrafficRate({}), samples(COUNTER[:2]) + junk, state)
    second = run(TrafficRate({}), samples([(5, 1), COUNTER[2]]), state)

    assert values(first) + values(second) == [1, 2]
    assert sorted((first.skipped + second.skipped).values()) == [1, 1, 1, 8]


def test_the_average_takes_the_aggregators_records_and_its_lone_argument():
    records = [
        {"metric_name": "TrafficRate", "value": str(n), "timestamp": f"2021-06-22 14:13:1{n}.123"}
        for n in range(7)
    ]
    assert values(run(TrafficAverage({"windowSize": "3"}), records)) == [1, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"window-clas": "time"}, "did you mean 'window-class'"),
        ({"window-type": "hop"}, "tumble or slide"),
        ({"window-class": "time"}, "size in seconds"),
        ({"interval": "2.5"}, "whole number"),
        ({"interval": "nan"}, "must be a number"),
        ({"interval": "0"}, "must be a number"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        TrafficRate(arguments)


@given(
    readings=st.dictionaries(st.integers(0, 200), st.integers(0, 10**6), max_size=30),
    arguments=st.builds(
        window,
        st.sampled_from(["time", "count"]),
        st.sampled_from(["slide", "tumble"]),
        st.integers(1, 20),
    ),
    kind=st.sampled_from([TrafficRate, TrafficAverage]),
    size=st.integers(1, 7),
)
def test_results_depend_on_neither_batch_size_nor_order_within_a_batch(
    readings, arguments, kind, size
):
    messages, state, results = samples(sorted(readings.items())), {}, []
    for start in range(0, len(messages), size):
        results += run(kind(arguments), messages[start : start + size][::-1], state).results
        state = json.loads(json.dumps(state))

    assert results == run(kind(arguments), messages).results
