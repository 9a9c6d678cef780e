"""The resource through which assets, jobs and sensors reach a project."""

from typing import Any

import dagster as dg

from roadlake.project import Project
from roadlake.settings.storage import S3Settings


class ProjectResource(dg.ConfigurableResource):
    """Holds only the folder, so that no secret from `roadlake.yaml` shows in the UI."""

    folder: str

    def open(self) -> Project:
        return Project(self.folder, make_s3_client=_s3_client)


def _s3_client(s3: S3Settings) -> Any:
    from dagster_aws.s3 import S3Resource  # Slow to import, and local projects never need it.

    resource = S3Resource(
        endpoint_url=s3.endpoint_url, region_name=s3.region, profile_name=s3.profile
    )
    return resource.get_client()
