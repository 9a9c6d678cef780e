"""A layer's `postgis` handlers in `roadlake.yaml`."""

from roadlake.archive.settings import LayerSettings


class FeatureLayerSettings(LayerSettings):
    pass
