"""The `apps` section of `roadlake.yaml`."""

from roadlake.setting_types import Section


class AppsSettings(Section):
    pass
