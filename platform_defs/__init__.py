"""Dagster definitions, jobs and schedules."""
