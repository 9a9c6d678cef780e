"""Layers and results as tables: Apache Iceberg for other engines, and SQL."""
