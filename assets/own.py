"""The user's own day assets. Each follows the results by itself, so none misses a change."""

import json

import dagster as dg
from dagster._core.definitions.dependency import NodeHandle

from platform_defs.assets.reporting import instance_id
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.roads.followers import Follower
from roadlake.settings.plugins import load_plugin

#: The versions of the days, as they were when the run was asked for.
VERSIONS_TAG = "roadlake/versions"


def load_own_assets(
    project: Project, days: dg.DailyPartitionsDefinition
) -> list[dg.AssetsDefinition]:
    if (reference := project.settings.dagster.assets) is None:
        return []
    assets = load_plugin(reference, project.folder)(days)
    if not isinstance(assets, list) or not all(
        isinstance(asset, dg.AssetsDefinition) and asset.partitions_def == days for asset in assets
    ):
        raise SettingsError(
            f"dagster.assets: {reference} must return a list of assets whose `partitions_def` is "
            "its argument."
        )
    return [asset.with_hooks({_remembering(asset)}) for asset in assets]


def follower_of(project: Project, instance: dg.DagsterInstance, key: dg.AssetKey) -> Follower:
    return Follower(project.lake.catalog, f"asset {instance_id(instance)} {key.to_user_string()}")


def _remembering(asset: dg.AssetsDefinition) -> dg.HookDefinition:
    """Its resource also gives the run's sign of life, where the asset runs without ours."""
    # An asset that a graph of steps makes is done when the last of them is.
    node, root = asset.node_def, NodeHandle(asset.node_def.name, None)
    last_steps = {
        key: str(node.resolve_output_to_origin(output, root)[1])
        for output, key in asset.keys_by_output_name.items()
    }

    @dg.success_hook(required_resource_keys={"roadlake"})
    def remember_versions(context: dg.HookContext) -> None:
        run = context.instance.get_run_by_id(context.run_id)
        if not run or VERSIONS_TAG not in run.tags:
            return
        with context.resources.roadlake.open() as project, project.lake.catalog.write() as tx:
            for key in run.asset_selection or last_steps:
                if last_steps.get(key) == context.step_key:
                    follower = follower_of(project, context.instance, key)
                    follower.mark(tx, json.loads(run.tags[VERSIONS_TAG]))

    return remember_versions
