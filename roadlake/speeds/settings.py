"""The `traffic` section of `roadlake.yaml`."""

from roadlake.setting_types import Section


class TrafficSettings(Section):
    pass
