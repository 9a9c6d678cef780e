"""The values are those of release 0.1.0, which catalogs hold."""

import numpy as np
import pyarrow as pa
import pytest

from roadlake.archive.committing import _schema_hash, key_set
from roadlake.streams.records import fingerprint


@pytest.mark.parametrize("number", [int, np.int64])
def test_files_of_the_same_index_values_keep_theirkey_set(number):
    first = {"window_start": number(3600000), "tile": number(7), "cell_tile": "8-1-2"}
    entries = [
        first | {"text_0": 'it\'s "ü"\n', "text_1": None},
        {"window_start": 0, "integer_0": number(-1), "cell_tile": "world"},
    ]

    assert key_set(entries) == "ea3ee2b8c8c0efae52e2057008d64d44"
    assert key_set([]) == "4f53cda18c2baa0c0354bb5f9a3ecbe5"


def test_a_schema_keeps_its_hash():
    numbers = pa.list_(pa.field("element", pa.int64()))
    schema = pa.schema([("it's", numbers), ("at", pa.timestamp("ms", "UTC"))])

    assert _schema_hash(schema) == "14453a5c417244c513f897c82b197e37"


@pytest.mark.parametrize("number", [int, np.int64])
def test_a_record_keeps_its_fingerprint(number):
    assert fingerprint(number(1700000000000), b"k'", b'\xff"\n') == "0d9af7f7b499f5be"
    assert fingerprint(number(-5), None, None) == "2d6f00d93407e6d9"
