"""Kills, storage errors and lost replies on both brokers, both storages and both catalogs.

Usage: python -m benchmarks.faults [FAULTS_PER_SETUP [SEED]]
"""

import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from inspect import unwrap
from pathlib import Path

import pytest

from roadlake.streams.embedded import embedded_broker
from tests.support.faults import run_campaign
from tests.support.kafka import Broker, running_tansu
from tests.support.postgres import running_postgres
from tests.support.s3 import s3_bucket, s3_endpoint

SETUPS = [
    ("librdkafka", "disk", "SQLite"),
    ("librdkafka", "S3", "PostgreSQL"),
    ("Tansu", "disk", "PostgreSQL"),
    ("Tansu", "S3", "SQLite"),
]


def main(faults=60, seed=0):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    events = Counter()
    with ExitStack() as stack:
        enter = stack.enter_context
        brokers = {
            "librdkafka": Broker(enter(embedded_broker()), manages_topics=False),
            "Tansu": enter(running_tansu()),
        }
        postgres, s3 = enter(running_postgres()), enter(contextmanager(unwrap(s3_endpoint))())
        for number, (broker, storage, catalog) in enumerate(SETUPS):
            settings = {"catalog": postgres.new_database()} if catalog == "PostgreSQL" else {}
            if storage == "S3":
                bucket = unwrap(s3_bucket)(s3, enter(pytest.MonkeyPatch.context()))
                settings |= {"storage": bucket.url, "s3": {"endpoint_url": s3}}
            folder = Path(enter(tempfile.TemporaryDirectory()))
            sent, seen = run_campaign(
                folder, brokers[broker], faults, f"{seed}.{number}", **settings
            )
            print(f"{broker}, {storage}, {catalog}: {sent:,} records, each once", flush=True)
            events += seen
    for event, times in sorted(events.items()):
        print(f"{times:6}  {event}")
    print(f"{sum(n for event, n in events.items() if event.startswith('fault')):6}  faults in all")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
