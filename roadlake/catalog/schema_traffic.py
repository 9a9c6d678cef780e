"""Tables for traffic."""
