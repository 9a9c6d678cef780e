"""Describe archived data in herd's formats."""
