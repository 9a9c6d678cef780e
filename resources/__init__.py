"""Dagster resources that open the engine's parts."""
