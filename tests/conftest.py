import os
import runpy
import signal
from pathlib import Path

from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
os.environ.pop("ROADLAKE_PROJECT", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads spin when NumPy is imported.

_STARTUP = Path(__file__).parent / "support" / "startup"
os.environ["PYTHONPATH"] = f"{_STARTUP}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
runpy.run_path(str(_STARTUP / "sitecustomize.py"))

# A shell's background jobs ignore Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.order",
    "tests.support.kafka",
    "tests.support.projects",
    "tests.support.postgres",
    "tests.support.s3",
    "tests.support.shortcuts",
    "tests.support.engines",
]
