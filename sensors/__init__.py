"""Sensors answer "is there work?" and nothing more."""
