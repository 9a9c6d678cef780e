"""Partitions and thin assets: key in, engine call, metadata out."""
