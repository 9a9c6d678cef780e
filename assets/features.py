"""The asset that loads a layer of vector features into PostGIS."""

from typing import TYPE_CHECKING

import dagster as dg
from pydantic import Field

from platform_defs.resources.project import ProjectResource
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.settings.features import FeatureLayerSettings

if TYPE_CHECKING:
    from roadlake.features.layer_tables import LayerTables, Refill


class FeatureOptions(dg.Config):
    rebuild: bool = Field(False, description="Empty the tables, and load the whole archive.")
    # The sensor turns it off, since users may drain a table as a queue.
    fill_empty: bool = Field(True, description="Load the whole archive into an empty table.")


def features_asset(name: str, settings: FeatureLayerSettings) -> dg.AssetsDefinition:
    @dg.asset(
        key=[name, "postgis_features"],
        deps=[[name, "landing"]],
        group_name=name,
        kinds={"postgres"},
        metadata={"tables": ", ".join(handler.table for handler in settings.postgis)},
    )
    def postgis_features(config: FeatureOptions, roadlake: ProjectResource) -> dg.MaterializeResult:
        """The layer's features in its handlers' tables, loaded in the order of the stream."""
        refill: Refill = "all" if config.rebuild else "empty" if config.fill_empty else "missing"
        with roadlake.open() as project:
            loaded = tables_of(project, name).load(refill)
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
