"""Change the base map: what differs, what carries over, and how the results compare."""
