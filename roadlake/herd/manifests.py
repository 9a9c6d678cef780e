"""herd's manifests, and the spellings that the registry and the downloader share."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from roadlake.errors import InputError
from roadlake.settings.base import Section

Document = dict[str, Any]

MANIFEST = "manifest.json"
REST = "/herd-app/rest"
#: A storage with this attribute is one of ours, and hands out its files below the value.
FILES_ATTRIBUTE = "roadlake.files.path"
#: An attribute for each file, since herd limits the length of a value.
CHECKSUM_ATTRIBUTE = "sha256:"

FORMAT_NAMES = (
    "namespace",
    "businessObjectDefinitionName",
    "businessObjectFormatUsage",
    "businessObjectFormatFileType",
)
_KEY_FIELDS = (
    *FORMAT_NAMES,
    "businessObjectFormatVersion",
    "partitionValue",
    "subPartitionValues",
    "businessObjectDataVersion",
)
_MAX_INPUT_BYTES = 1 << 16

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Number = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[0-9]{0,9}$")]


class InputManifest(Section):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    namespace: Text
    business_object_definition_name: Text
    business_object_format_usage: Text
    business_object_format_file_type: Text
    business_object_format_version: Number | None = None
    partition_key: Text
    partition_value: Text
    sub_partition_values: Annotated[list[Text], Field(max_length=4)] | None = None
    storage_name: str | None = None
    business_object_data_version: Number | None = None


def read_input_manifest(path: Path) -> InputManifest:
    with path.open("rb") as file:
        content = file.read(_MAX_INPUT_BYTES + 1)
    if len(content) > _MAX_INPUT_BYTES:
        raise InputError(f"{path} is over {_MAX_INPUT_BYTES:,} bytes, so it is no input manifest.")
    try:
        return InputManifest.model_validate(json.loads(content))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON ({error})"
    raise InputError(f"{path}: {cause}\n`roadlake manifest` prints valid input manifests.")


def input_manifest(data: Mapping[str, Any], storage_name: str) -> dict[str, Any]:
    """The fields that every manifest starts with, for a reply of the registry."""
    return {
        **{name: data[name] for name in FORMAT_NAMES},
        "businessObjectFormatVersion": str(data["businessObjectFormatVersion"]),
        "partitionKey": data["partitionKey"],
        "partitionValue": data["partitionValue"],
        "subPartitionValues": data.get("subPartitionValues"),
        "storageName": storage_name,
        "businessObjectDataVersion": str(data["version"]),
    }


def output_manifest(
    data: Mapping[str, Any], unit: Mapping[str, Any], file_names: Sequence[str]
) -> bytes:
    """`file_names` has one name for each file of the storage unit."""
    manifest = input_manifest(data, unit["storage"]["name"]) | {
        "manifestFiles": [
            {"fileName": name} | {key: file.get(key) for key in ("fileSizeBytes", "rowCount")}
            for name, file in zip(file_names, unit["storageFiles"], strict=True)
        ],
        "attributes": attributes_of(data),
    }
    for side in ("businessObjectDataParents", "businessObjectDataChildren"):
        keys = data.get(side)
        manifest[side] = keys and [{name: key.get(name) for name in _KEY_FIELDS} for key in keys]
    return json.dumps(manifest, separators=(",", ":"), ensure_ascii=False).encode()


def attributes_of(holder: Mapping[str, Any]) -> dict[str, Any]:
    return {each["name"]: each.get("value") for each in holder.get("attributes") or []}


def join_values(values: Iterable[str]) -> str:
    return "|".join(value.replace("|", r"\|") for value in values)


def split_values(text: str) -> list[str]:
    return [value.replace(r"\|", "|") for value in re.split(r"(?<!\\)\|", text) if value]
