"""A `manifest.json` beside the files of each archive cell, as herd's downloader writes it."""

import json
import posixpath
from typing import Any

from roadlake.archive.cells import Cell, mark_seen, read_cell
from roadlake.archive.committing import cell_folder
from roadlake.archive.layer import Layer
from roadlake.clock import day_of


def manifest_path(layer: Layer, cell: Cell) -> str:
    return f"{cell_folder(layer.name, cell.day, cell.tile)}/manifest.json"


def write_manifest(layer: Layer, day: int, tile: str) -> Cell:
    """A cell that never held a record gets none."""
    cell = read_cell(layer, day, tile)
    if cell.changes:
        layer.lake.storage.write(manifest_path(layer, cell), render_manifest(layer, cell))
        mark_seen(layer, "described", [cell])
    return cell


def render_manifest(layer: Layer, cell: Cell) -> bytes:
    folder = cell_folder(layer.name, cell.day, cell.tile)
    manifest: dict[str, Any] = {
        "namespace": "ROADLAKE",
        "businessObjectDefinitionName": layer.name,
        "businessObjectFormatUsage": "RAW",
        "businessObjectFormatFileType": layer.settings.format.upper(),
        "businessObjectFormatVersion": "0",
        "partitionKey": "day",
        "partitionValue": day_of(cell.day).isoformat(),
        "subPartitionValues": [cell.tile],
        "storageName": "S3_MANAGED",
        "businessObjectDataVersion": str(cell.version),
        "manifestFiles": [
            {
                # A file whose records lie in several cells is stored once, in the first.
                "fileName": f"/{posixpath.relpath(f'/{file.path}', f'/{folder}')}",
                "fileSizeBytes": file.size,
                "rowCount": file.rows,
            }
            for file in cell.files
        ],
        "attributes": {},
        "businessObjectDataParents": [],
        "businessObjectDataChildren": [],
    }
    return json.dumps(manifest, separators=(",", ":")).encode()
