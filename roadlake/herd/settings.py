"""The `herd` section of `roadlake.yaml`."""

from roadlake.setting_types import Section


class HerdSettings(Section):
    pass
