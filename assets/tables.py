"""The asset that publishes layers and results as Iceberg tables."""

import dagster as dg

from platform_defs.resources.project import ProjectResource
from roadlake.settings.choices import VehicleProfile, of_profile


def tables_asset(layers: list[dg.AssetKey], profiles: list[VehicleProfile]) -> dg.AssetsDefinition:
    results = [of_profile(name, p) for p in profiles for name in ("road_speeds", "trips", "stops")]

    @dg.asset(deps=[*layers, *results], group_name="tables", kinds={"iceberg"})
    def iceberg_tables(roadlake: ProjectResource) -> dg.MaterializeResult:
        """Metadata that lets Spark, DuckDB and others read the files which count."""
        with roadlake.open() as project:
            changed, tables = project.tables.publisher.publish(), project.tables
            left_out = {f"not published: {name}": why for name, why in tables.problems().items()}
            names = ", ".join(tables.published())
        return dg.MaterializeResult(metadata={"changed": changed, "tables": names, **left_out})

    return iceberg_tables
