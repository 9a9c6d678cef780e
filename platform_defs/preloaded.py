"""Importing this does once what each forked run would otherwise do at its start."""

import gc
from importlib import import_module

_MODULES = [
    "platform_defs.definitions",
    "platform_defs.forking",
    "platform_defs.run_output",
    "platform_defs.storage",
    "roadlake.codecs.gps",
    "roadlake.lake.storage.s3",
    "roadlake.lake.storage.s3_client",
    "roadlake.roads.pipeline",
    "roadlake.tables.tables",
    "roadlake.traffic.road_speeds",
    "roadlake.traffic.timeline",
    # These libraries put them off until their first use.
    "dagster._core.executor.in_process",
    "dagster._core.secrets.env_file",
    "pyarrow.acero",
    "sqlalchemy.dialects.postgresql",
    "upath.core",
]

for module in _MODULES:
    import_module(module)
# The collector would touch every object, and each run would then copy all pages.
gc.freeze()
