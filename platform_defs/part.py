"""What one part of the platform adds to the definitions."""

from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from platform_defs.sensors.watch import Watch


@dataclass
class Part:
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = field(default_factory=list)
    jobs: list[Any] = field(default_factory=list)
    #: `roadlake run` asks them in this order.
    watches: list[Watch] = field(default_factory=list)

    def add_job(self, name: str, description: str, *assets: dg.AssetsDefinition) -> Any:
        """Add assets, and a job that materialises them."""
        self.assets += assets
        self.jobs.append(dg.define_asset_job(name, list(assets), description=description))
        return self.jobs[-1]
