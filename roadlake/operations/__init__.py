"""Running for years: alerts, and the settings of Dagster itself."""
