"""Records in immutable files, indexed by time window and tile."""
