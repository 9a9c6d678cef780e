"""Kafka clients with roadlake's defaults, and their failures as clear errors."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from roadlake.errors import ServiceError, SettingsError

TIMEOUT_S = 10

Client = TypeVar("Client")

# librdkafka logs every retry. One error that names the last cause serves people better.
_quiet = logging.getLogger("librdkafka")
_quiet.addHandler(logging.NullHandler())
_quiet.propagate = False


class Kafka:
    """The user's librdkafka settings, from which every client is made."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = dict(settings)
        self._last_error = self._token_error = ""
        if callable(self._settings.get("oauth_cb")):
            self._settings["oauth_cb"] = partial(self._token, self._settings["oauth_cb"])

    def client(
        self,
        kind: Callable[[dict[str, Any]], Client],
        defaults: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> Client:
        """The user's settings override `defaults`, and `fixed` overrides them."""
        ours = {"client.id": "roadlake", "logger": _quiet, "error_cb": self._remember}
        try:
            return kind({**ours, **(defaults or {}), **self._settings, **(fixed or {})})
        except (KafkaException, SystemError) as error:
            if self._token_error or isinstance(error, SystemError):
                raise self.failure("log in", "`oauth_cb` gave no valid token") from None
            raise SettingsError(f"kafka: {error.args[0].str()}") from None

    @contextmanager
    def explaining(self, client: Any, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            client.poll(0)  # Delivers connection errors to `_remember`.
            raise self.failure(doing, error.args[0].str()) from None

    def failure(self, doing: str, cause: str) -> ServiceError:
        is_denied = "authorization failed" in cause.lower()
        cause = cause if is_denied else self._token_error or self._last_error or cause
        remedy = (
            "Grant Read and Describe on the topic to this user, and Write to send to it."
            if is_denied
            else "Check that the broker is up, and the `kafka` settings."
        )
        address = self._settings["bootstrap.servers"]
        return ServiceError(f"Could not {doing} at {address}: {cause}\n{remedy}")

    def _token(self, function: Callable[[str], Any], config: str) -> Any:
        try:
            token = function(config)
        except Exception as error:  # Its text may quote a secret, so only the type is kept.
            self._token_error = f"`oauth_cb` raised {type(error).__name__}"
            raise ServiceError(self._token_error) from None
        self._token_error = ""
        return token

    def _remember(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
