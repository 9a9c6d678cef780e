"""A running `osrm-routed` as the engine that chooses roads."""
