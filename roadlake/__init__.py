"""The engine and its public Python API."""
