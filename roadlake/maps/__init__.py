"""Base maps as compact road graphs."""
