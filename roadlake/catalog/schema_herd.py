"""Tables for herd."""
