"""A generated town and a seeded fleet whose true routes and speeds are known."""
