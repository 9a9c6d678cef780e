"""Look up schemas in a Confluent Schema Registry."""

from typing import Any
from urllib.parse import quote

import httpx

from roadlake.codecs.messages import RejectedError
from roadlake.errors import ServiceError
from roadlake.settings.codecs import RegistrySettings

_TIMEOUT_S = 20
# The registry's codes for an unknown subject, version and schema. Any other 404 comes from a
# wrong address or a proxy, and must not send good messages to the quarantine.
_NOT_FOUND_CODES = (40401, 40402, 40403)


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self._url = settings.url
        user, password = (
            secret.get_secret_value() if secret else ""
            for secret in (settings.username, settings.password)
        )
        self._auth = (user, password) if user else None

    def avro_schemas(self, schema_id: int) -> list[str]:
        """The texts of the schemas that this one refers to, in order of need, and then its own."""
        texts: dict[str, str] = {}
        seen = set()

        def collect(path: str) -> None:
            seen.add(path)
            entry = self._get(client, path, schema_id)
            if entry.get("schemaType", "AVRO") != "AVRO":
                raise RejectedError(f"schema {schema_id} is not an Avro schema")
            for reference in entry.get("references") or ():
                subject = quote(reference["subject"], safe="")
                version = f"/subjects/{subject}/versions/{int(reference['version'])}?deleted=true"
                if version not in seen:
                    collect(version)
            texts[path] = entry["schema"]

        with httpx.Client(base_url=self._url, auth=self._auth, timeout=_TIMEOUT_S) as client:
            collect(f"/schemas/ids/{schema_id}")
        return list(texts.values())

    def _get(self, client: httpx.Client, path: str, schema_id: int) -> dict[str, Any]:
        try:
            response = client.get(path)
        except httpx.HTTPError as error:
            raise self._outage(f"cannot be reached ({type(error).__name__})") from error
        try:
            body = dict(response.json())
        except (ValueError, TypeError):
            body = {}
        if response.status_code == 404 and body.get("error_code") in _NOT_FOUND_CODES:
            raise RejectedError(f"the schema registry does not know schema {schema_id}")
        if response.status_code != 200 or "schema" not in body:
            raise self._outage(f"gave no schema (HTTP {response.status_code})")
        return body

    def _outage(self, what: str) -> ServiceError:
        return ServiceError(
            f"The schema registry at {self._url} {what}. The messages stay in the topic. "
            "Check the address and credentials under `schema_registry`."
        )
