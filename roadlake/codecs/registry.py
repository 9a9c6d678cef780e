"""Look up schemas in a Confluent Schema Registry.

A schema that the registry will never give rejects its messages. Anything else makes them wait.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from roadlake.base.http_client import http_client
from roadlake.codecs.frames import SchemaId
from roadlake.codecs.messages import RejectedError
from roadlake.errors import ServiceError, SettingsError
from roadlake.settings.codecs import RegistrySettings

_TIMEOUT_S = 20
_LARGEST_ID = 2**31 - 1
# The registry's codes for an unknown subject, version and schema.
_NOT_FOUND_CODES = (40401, 40402, 40403)
# These may be about one schema, or come from a wrong address, a proxy or missing rights.
_REFUSALS = (400, 403, 404, 422)

T = TypeVar("T")


class SchemaRegistry:
    def __init__(self, settings: RegistrySettings, project_dir: Path, context: str | None) -> None:
        self._url = settings.url + (f"/contexts/.{context.removeprefix('.')}" if context else "")
        self._ca_file = settings.ca_file and project_dir / settings.ca_file
        user, password, token = (
            secret.get_secret_value() if secret else ""
            for secret in (settings.username, settings.password, settings.token)
        )
        self._auth = (user, password) if user else None
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def avro_schemas(self, schema_id: SchemaId) -> list[str]:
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

        with self._client() as client:
            collect(_path_of(schema_id))
        return list(texts.values())

    def protobuf_schema(self, schema_id: SchemaId) -> str:
        """A file's descriptor in base64, or its source from a registry that cannot compile it."""
        with self._client() as client:
            entry = self._get(client, f"{_path_of(schema_id)}?format=serialized", schema_id)
        if entry.get("schemaType") != "PROTOBUF":
            raise RejectedError(f"schema {schema_id} is not a protobuf schema")
        return str(entry["schema"])

    def _client(self) -> httpx.Client:
        try:
            return http_client(
                self._ca_file,
                base_url=self._url,
                auth=self._auth,
                headers=self._headers,
                timeout=_TIMEOUT_S,
                trust_env=True,  # The user chose this address, and it may lie behind their proxy.
            )
        except OSError as error:
            raise SettingsError(
                f"Cannot read schema_registry.ca_file {self._ca_file}: {error.strerror}. "
                "It needs certificates in PEM. The messages stay in the topic."
            ) from None

    def _get(self, client: httpx.Client, path: str, schema_id: SchemaId) -> dict[str, Any]:
        status, body = self._ask(client, path)
        if status in _REFUSALS and not _says_unknown(body) and self._shows_subjects(client):
            # Asked again, because a proxy may only just have found its way back to the registry.
            status, body = self._ask(client, path)
            if status in _REFUSALS:
                raise RejectedError(
                    f"the schema registry refuses schema {schema_id} (HTTP {status})"
                )
        if status == 404 and _says_unknown(body):
            raise _unknown(schema_id)
        if status != 200 or not isinstance(body, dict) or "schema" not in body:
            raise self._outage(f"gave no schema (HTTP {status})")
        return body

    def _shows_subjects(self, client: httpx.Client) -> bool:
        """Then the address is a registry's, and the credentials are good for something."""
        status, subjects = self._ask(client, "/subjects?limit=1")
        return status == 200 and isinstance(subjects, list) and bool(subjects)

    def _ask(self, client: httpx.Client, path: str) -> tuple[int, Any]:
        try:
            response = client.get(path)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self._outage("has a certificate that is not trusted", "`ca_file`") from None
            raise self._outage(f"cannot be reached ({type(error).__name__})") from None
        try:
            return response.status_code, response.json()
        except ValueError:
            return response.status_code, None

    def _outage(self, what: str, check: str = "the address and credentials") -> ServiceError:
        return ServiceError(
            f"The schema registry at {self._url} {what}. The messages stay in the topic. "
            f"Check {check} under `schema_registry`."
        )


class KnownSchemas(Generic[T]):
    """What `load` made of each schema id, so that the registry is asked once."""

    def __init__(self, load: Callable[[SchemaId], T]) -> None:
        self._load = load
        self._loaded: dict[SchemaId, T] = {}
        self._refusals: dict[SchemaId, str] = {}

    def get(self, schema_id: SchemaId) -> T:
        if schema_id not in self._loaded and schema_id not in self._refusals:
            try:
                self._loaded[schema_id] = self._load(schema_id)
            except RejectedError as reason:
                self._refusals[schema_id] = str(reason)
        if schema_id in self._refusals:
            raise RejectedError(self._refusals[schema_id])
        return self._loaded[schema_id]

    def forget_refusals(self) -> None:
        """For each batch: an unknown schema may be registered at any moment."""
        self._refusals = {}


def _path_of(schema_id: SchemaId) -> str:
    if not isinstance(schema_id, int):
        return f"/schemas/guids/{schema_id}"
    if schema_id > _LARGEST_ID:
        raise _unknown(schema_id)
    return f"/schemas/ids/{schema_id}"


def _says_unknown(body: Any) -> bool:
    return isinstance(body, dict) and body.get("error_code") in _NOT_FOUND_CODES


def _unknown(schema_id: SchemaId) -> RejectedError:
    return RejectedError(f"the schema registry does not know schema {schema_id}")
