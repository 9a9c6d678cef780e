"""The `http` section of `roadlake.yaml`."""

from roadlake.setting_types import Section


class HttpSettings(Section):
    pass
