ALTER TABLE roadlake.segments ADD speed_limit_kmh double precision, ADD forbidden text;

-- The first release stored standstills with no distance, and a speed of zero has no travel time.
CREATE OR REPLACE VIEW roadlake.road_speeds AS
SELECT id, window_start, way_id, from_node, to_node, length_m,
       greatest(3.6 * distance_m / nullif(duration_s, 0), 0.1) AS speed_kmh,
       traversals, vehicles, carried_over, name, highway, geom,
       distance_m, duration_s, speed_limit_kmh, forbidden
FROM roadlake.speed_rows JOIN roadlake.segments USING (segment)
WHERE set_key = (SELECT active_set FROM roadlake.state)
  AND map_key = (SELECT map_key FROM roadlake.state JOIN roadlake.result_sets ON set_key = active_set);

CREATE OR REPLACE VIEW roadlake.latest_speeds AS
SELECT segment AS id, window_start, way_id, from_node, to_node, length_m,
       greatest(3.6 * distance_m / nullif(duration_s, 0), 0.1) AS speed_kmh,
       traversals, vehicles, carried_over, name, highway, geom,
       distance_m, duration_s, speed_limit_kmh, forbidden
FROM roadlake.latest_rows JOIN roadlake.segments USING (segment)
WHERE set_key = (SELECT active_set FROM roadlake.state)
  AND map_key = (SELECT map_key FROM roadlake.state JOIN roadlake.result_sets ON set_key = active_set);

CREATE OR REPLACE VIEW roadlake.shared_speeds WITH (security_barrier) AS
SELECT (extract(epoch FROM window_start)::bigint << 31) + segment AS id,
       window_start, way_id, from_node, to_node, length_m,
       greatest(3.6 * distance_m / nullif(duration_s, 0), 0.1) AS speed_kmh,
       traversals, vehicles, carried_over, name, highway, geom,
       distance_m, duration_s, speed_limit_kmh, forbidden
FROM roadlake.speed_rows JOIN roadlake.segments USING (segment)
WHERE vehicles >= 3
  AND set_key = (SELECT active_set FROM roadlake.state)
  AND map_key = (SELECT map_key FROM roadlake.state JOIN roadlake.result_sets ON set_key = active_set);

CREATE OR REPLACE VIEW roadlake.shared_latest_speeds AS
SELECT segment AS id, window_start, way_id, from_node, to_node, length_m,
       greatest(3.6 * distance_m / nullif(duration_s, 0), 0.1) AS speed_kmh,
       traversals, vehicles, carried_over, name, highway, geom,
       distance_m, duration_s, speed_limit_kmh, forbidden
FROM roadlake.segments, LATERAL (
    SELECT window_start, distance_m, duration_s, traversals, vehicles, carried_over
    FROM roadlake.speed_rows
    WHERE vehicles >= 3
      AND segment = segments.segment
      AND set_key = (SELECT active_set FROM roadlake.state)
      AND window_start > (
          SELECT max(window_start) - interval '24 hours' FROM roadlake.windows
          WHERE set_key = (SELECT active_set FROM roadlake.state)
      )
    ORDER BY window_start DESC LIMIT 1
) AS newest
WHERE map_key = (SELECT map_key FROM roadlake.state JOIN roadlake.result_sets ON set_key = active_set);

-- Each report replaces the last one whole.
CREATE TABLE roadlake.map_error_rows (
    id integer PRIMARY KEY,
    result_set text NOT NULL,
    kind text NOT NULL,
    way_id bigint,
    lon double precision NOT NULL,
    lat double precision NOT NULL,
    vehicles integer NOT NULL,
    first timestamptz NOT NULL,
    last timestamptz NOT NULL,
    crossings bigint NOT NULL,
    highway text,
    name text,
    geom geometry(LineString, 4326) NOT NULL
);

CREATE VIEW roadlake.map_errors AS
SELECT id, kind, way_id, lon, lat, vehicles, first, last, crossings, highway, name, geom
FROM roadlake.map_error_rows
WHERE result_set = (SELECT result_set FROM roadlake.state JOIN roadlake.result_sets ON set_key = active_set);
COMMENT ON VIEW roadlake.map_errors IS 'One row per place where vehicles do what the map forbids, or drive where it has no road.';
