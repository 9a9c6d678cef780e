"""The `s3:` section of `roadlake.yaml`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from roadlake.settings.base import Section


class S3Settings(Section):
    """Credentials come from AWS's usual sources: the environment, a profile or a role."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    kms_key: str | None = None

    @model_validator(mode="after")
    def _refuse_unused_key(self) -> Self:
        if self.kms_key and self.encryption in (None, "AES256"):
            raise ValueError("`kms_key` needs `encryption: aws:kms`")
        return self

    @property
    def upload_arguments(self) -> dict[str, str]:
        """As boto names them."""
        named = {"ServerSideEncryption": self.encryption, "SSEKMSKeyId": self.kms_key}
        return {name: value for name, value in named.items() if value}


class S3Access(S3Settings):
    """What only a program can set besides, under the names of dagster-aws's `S3Resource`."""

    aws_access_key_id: str | None = Field(None, repr=False)
    aws_secret_access_key: str | None = Field(None, repr=False)
    aws_session_token: str | None = Field(None, repr=False)
    use_unsigned_session: bool = False
    use_ssl: bool = True
    verify: bool | None = None
    max_attempts: int | None = None
