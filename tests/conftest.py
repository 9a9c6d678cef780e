import os
import signal

from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
os.environ.pop("ROADLAKE_PROJECT", None)

# A shell's background jobs ignore Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.kafka",
    "tests.support.projects",
    "tests.support.postgres",
    "tests.support.s3",
]
