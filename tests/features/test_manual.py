"""The examples of docs/features.md run as they are written."""

from dataclasses import replace

import geopandas
import shapely
import yaml

from tests.support.docs import blocks, run
from tests.support.features import sql

PAGE = "docs/features.md"


def test_the_python_and_the_commands_fill_the_table_of_the_settings(
    new_project, broker, postgis_url
):
    settings = yaml.safe_load(blocks(PAGE, "yaml")[0].text)
    project = new_project(**settings | {"kafka": broker.settings, "postgis": postgis_url})

    for gml_id, (block,) in (("a", blocks(PAGE, "python")), ("b", blocks(PAGE, "sh"))):
        flood = {"gml_id": [gml_id], "geometry": [shapely.box(6, 51, 7, 52)]}
        geopandas.GeoDataFrame(flood, crs=4326).to_file(project.folder / "floods.shp")
        broker.produce("floods", [b"junk"])
        run(
            replace(block, text=block.text.replace("localhost:9092", broker.address)),
            project.folder,
        )

    assert sql(postgis_url, "SELECT gml_id, ST_Area(geom) FROM floods ORDER BY 1") == [
        ("a", 1),
        ("b", 1),
    ]
    ((loader, _, count),) = sql(postgis_url, blocks(PAGE, "sql")[0].text)
    assert (loader, count) == ("layer floods", 2)
