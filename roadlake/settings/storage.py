"""The `s3:` section of `roadlake.yaml`."""

from roadlake.settings.base import Section


class S3Settings(Section):
    """Credentials come from AWS's usual sources: the environment, a profile or a role."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
