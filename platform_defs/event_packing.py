"""Compress Dagster's events one by one. Most of each is the same few phrases of JSON."""

import zlib

# Stored events refer to these bytes, so they must never change.
_PHRASES = (
    b'"description": null, "entry_data": {"__class__": "TextMetadataEntryData", "text": "'
    b'{"__class__": "JsonMetadataEntryData", "data": {"PathMetadataEntryData", "path": "'
    b'{"__class__": "AssetCheckEvaluation", "asset_key": "check_name": "passed": true, '
    b'"severity": {"__enum__": "AssetCheckSeverity.WARN"}, "target_materialization_data": '
    b'{"__class__": "AssetCheckEvaluationTargetMaterializationData", "storage_id": '
    b'{"__class__": "AssetMaterializationPlannedData", "partitions_subset": null}, '
    b'{"__class__": "EngineEventData", "error": null, "marker_end": null, "marker_start": null, '
    b'{"__class__": "StepOutputData", "step_output_handle": {"__class__": "StepOutputHandle", '
    b'"mapping_key": null, "output_name": "type_check_data": {"__class__": "TypeCheckData", '
    b'"success": true}, "version": null}, "Yielded output of type (Type check passed).", '
    b'"Materialized value "Started execution of step "Finished execution of step '
    b'"tags": {"dagster/code_version": "dagster/data_version": "dagster/partition/day": '
    b'"ASSET_CHECK_EVALUATION_PLANNED", "ASSET_MATERIALIZATION", "STEP_OUTPUT", "PIPELINE_START'
    b'{"__class__": "EventLogEntry", "dagster_event": {"__class__": "DagsterEvent", '
    b'"event_specific_data": {"__class__": "StepMaterializationData", "asset_lineage": [], '
    b'"materialization": {"__class__": "AssetMaterialization", "asset_key": {"__class__": '
    b'"AssetKey", "path": ["]}, "description": null, "metadata_entries": [{"__class__": '
    b'"EventMetadataEntry", "description": null, "entry_data": {"__class__": '
    b'"IntMetadataEntryData", "value": }, "label": "dagster/row_count"}], "partition": null, '
    b'"event_type_value": "logging_tags": {"job_name": "", "op_name": "", "resource_fn_name": '
    b'"None", "resource_name": "None", "run_id": "", "step_key": ""}, "message": "", "pid": '
    b'null, "pipeline_name": "", "solid_handle": {"__class__": "SolidHandle", "name": "", '
    b'"parent": null}, "step_handle": {"__class__": "StepHandle", "key": "", "step_kind_value": '
    b'"COMPUTE"}, "error_info": null, "level": 10, "message": "", "pipeline_name": "", '
    b'"run_id": "", "step_key": null, "timestamp": "user_message": "'
)


def pack(event: str) -> bytes:
    packer = zlib.compressobj(zdict=_PHRASES)
    return packer.compress(event.encode()) + packer.flush()


def unpack(packed: bytes) -> str:
    return zlib.decompressobj(zdict=_PHRASES).decompress(packed).decode()
