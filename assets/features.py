"""The asset that loads a layer of vector features into PostGIS."""

from typing import TYPE_CHECKING

import dagster as dg

from platform_defs.resources.project import ProjectResource
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.settings.features import FeatureLayerSettings

if TYPE_CHECKING:
    from roadlake.features.layer_tables import LayerTables, Refill

#: Set by the sensor. Its runs leave an empty table empty, since users may drain one as a queue.
ONLY_NEW_TAG = "roadlake/only_new"
# Dagster sets one of these on a run that was launched for a backfill or for a range of days.
_BACKFILL_TAGS = {"dagster/backfill", "dagster/asset_partition_range_start"}


def features_asset(
    name: str, settings: FeatureLayerSettings, days: dg.DailyPartitionsDefinition
) -> dg.AssetsDefinition:
    @dg.asset(
        key=[name, "postgis_features"],
        deps=[[name, "archive"]],
        group_name=name,
        kinds={"postgres"},
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
        metadata={"tables": ", ".join(handler.table for handler in settings.postgis)},
    )
    def postgis_features(
        context: dg.AssetExecutionContext, project: ProjectResource
    ) -> dg.MaterializeResult:
        """The layer's features in its handlers' tables.

        Features load in stream order, so a run of any day adds all that is new, and a backfill of
        any days rebuilds the whole tables.
        """
        refill: Refill = "missing" if ONLY_NEW_TAG in context.run.tags else "empty"
        if _BACKFILL_TAGS & context.run.tags.keys():
            refill = "all"
        with project.open() as opened:
            loaded = tables_of(opened, name).load(refill)
        return dg.MaterializeResult(
            metadata={"loaded": loaded.features, "set_aside": loaded.rejected}
        )

    return postgis_features


def tables_of(project: Project, name: str) -> "LayerTables":
    from roadlake.features.layer_tables import LayerTables

    if (url := project.settings.postgis) is None:
        raise SettingsError(
            f"The layer {name} has `postgis` handlers, but the project names no database. Add a "
            "top-level line like\npostgis: postgresql://user:password@localhost/gis"
        )
    handlers = project.settings.layers[name].handlers
    return LayerTables(project.layer(name), handlers, url.get_secret_value(), project.id)
