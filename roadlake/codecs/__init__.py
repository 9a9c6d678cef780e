"""Turn message bytes into Arrow columns."""
