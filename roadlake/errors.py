"""Errors that users can act on. Commands print their message without a traceback.

A message says where, what, the state of the data and the remedy. It holds no secret and no
vehicle id, because it also reaches logs and Dagster.
"""


class RoadlakeError(Exception):
    """Base of every error that roadlake raises on purpose."""


class SettingsError(RoadlakeError):
    """A setting is missing, unknown or wrong."""


class InputError(RoadlakeError):
    """A file, filter or argument cannot be used."""


class NotFoundError(InputError):
    """There is no such entity, version or other thing that was asked for by name."""


class ServiceError(RoadlakeError):
    """Kafka, storage, a database or another service failed. Trying again later may work."""


class NoSpaceError(ServiceError):
    """The disk or bucket is full, or its quota is used up."""


class ConflictError(RoadlakeError):
    """Another writer got there first, and nothing was committed."""


class MissingFileError(RoadlakeError):
    """Storage does not hold a file that was asked for."""


class DamagedFileError(RoadlakeError):
    """A file in storage is not what was written."""

    def __init__(self, address: str, cause: str) -> None:
        super().__init__(
            f"{address} is damaged ({cause}).\n"
            "Restore it from a backup; `roadlake verify` checks all the others."
        )
