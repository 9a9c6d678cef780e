"""The HTTP service: the speed map and the APIs."""
