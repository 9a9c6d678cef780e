-- Unlike a B-tree, it takes an id of any length.
CREATE INDEX ON roadlake.trace_rows USING hash (vehicle_id);
