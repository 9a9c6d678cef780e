"""Find, read and check `roadlake.yaml`."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, Field, SecretStr, ValidationError, ValidationInfo, field_validator

from roadlake.errors import SettingsError
from roadlake.settings.apps import AppsSettings
from roadlake.settings.base import Section, secret_like, suggestion
from roadlake.settings.choices import VEHICLE_PROFILES, VehicleProfile
from roadlake.settings.codecs import RegistrySettings
from roadlake.settings.features import FeatureLayerSettings
from roadlake.settings.herd import HerdSettings
from roadlake.settings.http import HttpSettings
from roadlake.settings.layers import LayerSettings
from roadlake.settings.maps import MapSettings
from roadlake.settings.matching import MatchingSettings
from roadlake.settings.operations import AlertSettings, DagsterSettings
from roadlake.settings.storage import S3Settings
from roadlake.settings.topics import TopicSettings
from roadlake.settings.traffic import TrafficSettings
from roadlake.settings.trips import TripSettings, ZoneSettingsOrPath

FILE_NAME = "roadlake.yaml"

_MAX_BYTES = 1 << 20
_MAX_VALUES = 100_000

_POSTGRES_URL = secret_like(
    r"postgres(ql)?://([^@/]*@)?(\[[\w:]+\]|[^@/:]*)(:\d+)?(/[^@?]*)?(\?.*)?",
    "must look like postgresql://user:password@host:5432/database, "
    "with @ in a password written as %40 and / as %2F",
)

Model = TypeVar("Model", bound=BaseModel)


class ProjectSettings(Section):
    kafka: dict[str, str | int | float | bool] | None = Field(None, repr=False)
    schema_registry: RegistrySettings | None = None
    storage: str = Field("lake", min_length=1)
    s3: S3Settings = S3Settings()
    catalog: Annotated[SecretStr, _POSTGRES_URL] | None = None
    postgis: Annotated[SecretStr, _POSTGRES_URL] | None = None
    postgis_keep: int = Field(35, ge=1)
    layers: dict[str, FeatureLayerSettings] = Field(min_length=1)
    matching: MatchingSettings = Field(MatchingSettings(), validate_default=True)
    maps: MapSettings = MapSettings()
    traffic: TrafficSettings = TrafficSettings()
    trips: TripSettings = TripSettings()
    zones: ZoneSettingsOrPath | None = None
    topics: TopicSettings = TopicSettings()
    http: HttpSettings = HttpSettings()
    dagster: DagsterSettings = DagsterSettings()
    alerts: AlertSettings = AlertSettings()
    herd: HerdSettings = HerdSettings()
    apps: AppsSettings = AppsSettings()

    @field_validator("kafka")
    @classmethod
    def _check_kafka(cls, kafka: dict[str, Any] | None) -> dict[str, Any] | None:
        if kafka is not None and not kafka.get("bootstrap.servers"):
            raise ValueError("needs `bootstrap.servers`, spelled as librdkafka does")
        return kafka

    @field_validator("topics")
    @classmethod
    def _check_topics(cls, topics: TopicSettings, given: ValidationInfo) -> TopicSettings:
        if topics.named and "kafka" in given.data and not given.data["kafka"]:
            raise ValueError("needs a broker; add `kafka` with its `bootstrap.servers`")
        for name, layer in given.data.get("layers", {}).items():
            if layer.holds_single_fixes and layer.topic in topics.named.values():
                raise ValueError(f"{layer.topic!r} has the fixes of the layer {name}; name another")
        return topics

    @field_validator("layers")
    @classmethod
    def _check_names(cls, layers: dict[str, LayerSettings]) -> dict[str, LayerSettings]:
        for name in layers:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name):
                raise ValueError(f"{name!r} is no layer name; use letters, digits and underscores")
        return layers

    @field_validator("matching")
    @classmethod
    def _find_layer(cls, matching: MatchingSettings, given: ValidationInfo) -> MatchingSettings:
        layers: dict[str, LayerSettings] = given.data.get("layers", {})
        if matching.layer in layers or not layers:
            return matching
        if "layer" in matching.model_fields_set:
            hint = suggestion(matching.layer, list(layers))
            raise ValueError(f"there is no layer {matching.layer!r}; {hint}")
        with_fixes = [
            n for n, each in layers.items() if each.holds_single_fixes and not each.profiles
        ]
        if len(with_fixes) > 1:
            raise ValueError(f"set `layer` to the one to match: {' or '.join(with_fixes)}")
        return matching.model_copy(update={"layer": with_fixes[0]}) if with_fixes else matching

    def matched_layers(self, profile: VehicleProfile) -> tuple[str, ...]:
        """The layers whose fixes are matched with this profile."""
        matched = {name for name, layer in self.layers.items() if profile in layer.profiles}
        named = self.layers.get(self.matching.layer)
        if profile == "car" and named and not named.profiles:
            matched.add(self.matching.layer)
        return tuple(sorted(matched))

    @property
    def matched_profiles(self) -> list[VehicleProfile]:
        return list(filter(self.matched_layers, VEHICLE_PROFILES))


def project_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("ROADLAKE_PROJECT") or ".").expanduser().resolve()


def load_settings(folder: Path) -> ProjectSettings:
    path = folder / FILE_NAME
    if not path.is_file():
        raise SettingsError(
            f"{folder} has no {FILE_NAME}.\n"
            "Run `roadlake init` there, or set ROADLAKE_PROJECT to your project's folder."
        )
    return read_settings(path, ProjectSettings)


def read_settings(path: Path, model: type[Model]) -> Model:
    if path.stat().st_size > _MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of 1 MB.")
    try:
        return model.model_validate(yaml.load(path.read_bytes(), _Loader) or {})
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem)
        if re.search("alias|anchor|tag", problem) and type(error) is not yaml.MarkedYAMLError:
            # YAML's own text would quote the value, which may be a password.
            problem = "put a value that starts with *, & or ! in quotes"
        raise SettingsError(f"{path}, line {line}: {problem}") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise SettingsError(f"{path} is nested too deeply.") from None
    except ValidationError as error:
        raise SettingsError("\n".join(f"{path}: {_explain(e)}" for e in error.errors())) from None


def _explain(error: Any) -> str:
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] in ("model_type", "dict_type"):
        message = "expected a group of `name: value` settings"
    setting = ".".join(str(part) for part in error["loc"] if isinstance(part, str))
    return f"{setting}: {message}" if setting else str(message)


class _Loader(yaml.SafeLoader):
    """Reads `${NAME}`, refuses a setting given twice, and leaves types to the settings' models.

    YAML's own guesses would turn the password `0123` into 83 and the layer `no` into False.
    """

    values = 0

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        self.values += 1
        if self.values > _MAX_VALUES:
            raise _problem(node, f"more than the limit of {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self.construct_object(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._section(node)
        if node.tag.startswith("!"):
            raise _problem(node, "put a value that starts with ! in quotes")
        if node.tag.endswith(":null"):
            return None
        return re.sub(r"\$\{(\w+)\}", lambda found: _variable(node, found[1]), node.value)

    def _section(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            name, content = str(self.construct_object(key)), self.construct_object(value)
            if name == "predefined_values":  # They go into JSON columns too.
                content = _typed(value, content)
            if name in own:
                raise _problem(key, f"{name!r} is set twice; keep one")
            if name == "<<" and isinstance(content, dict):
                merged |= content
            else:
                own[name] = content
        return merged | own


def _typed(node: yaml.Node, content: Any) -> Any:
    """Unquoted values that JSON reads alike keep their type: 5 and true, but not 0123 or no."""
    if isinstance(node, yaml.SequenceNode):
        return [_typed(*pair) for pair in zip(node.value, content, strict=True)]
    if isinstance(node, yaml.MappingNode):
        own = {k.value: v for k, v in node.value if isinstance(k, yaml.ScalarNode)}
        return {k: _typed(own[k], v) if k in own else v for k, v in content.items()}
    if node.tag.endswith((":int", ":float", ":bool")):
        with suppress(ValueError):
            return json.loads(content.lower())
    return content


def _variable(node: yaml.Node, name: str) -> str:
    if name not in os.environ:
        raise _problem(node, f"the environment variable {name} is not set")
    return os.environ[name]


def _problem(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
