-- `id` is a hash of the row, so a load need only compare ids. `day` is the UTC day of `start`.
CREATE TABLE roadlake.trip_rows (
    id bigint NOT NULL,
    day timestamptz NOT NULL,
    start timestamptz NOT NULL,
    "end" timestamptz NOT NULL,
    distance_m double precision NOT NULL,
    matched_m double precision NOT NULL,
    duration_s double precision NOT NULL,
    start_lon double precision NOT NULL,
    start_lat double precision NOT NULL,
    end_lon double precision NOT NULL,
    end_lat double precision NOT NULL,
    vehicle_id text NOT NULL,
    start_zone text,
    end_zone text,
    profile text NOT NULL
);
CREATE INDEX ON roadlake.trip_rows (profile, day, id);
CREATE INDEX ON roadlake.trip_rows (vehicle_id, start);

CREATE TABLE roadlake.stop_rows (
    id bigint NOT NULL,
    day timestamptz NOT NULL,
    start timestamptz NOT NULL,
    "end" timestamptz NOT NULL,
    lon double precision NOT NULL,
    lat double precision NOT NULL,
    duration_s double precision NOT NULL,
    vehicle_id text NOT NULL,
    zone text,
    profile text NOT NULL
);
CREATE INDEX ON roadlake.stop_rows (profile, day, id);
CREATE INDEX ON roadlake.stop_rows (vehicle_id, start);

CREATE VIEW roadlake.trips_by_profile AS
SELECT id, vehicle_id, start, "end", distance_m, matched_m, duration_s,
       start_lon, start_lat, end_lon, end_lat, start_zone, end_zone, profile,
       ST_SetSRID(ST_MakeLine(ST_Point(start_lon, start_lat), ST_Point(end_lon, end_lat)), 4326)
           ::geometry(LineString, 4326) AS geom
FROM roadlake.trip_rows;
COMMENT ON VIEW roadlake.trips_by_profile IS 'One row per trip of a vehicle, of every profile, as a straight line from its start to its end.';

CREATE VIEW roadlake.trips AS
SELECT * FROM roadlake.trips_by_profile WHERE profile = 'car';
COMMENT ON VIEW roadlake.trips IS 'One row per trip of a vehicle, as a straight line from its start to its end.';

CREATE VIEW roadlake.stops_by_profile AS
SELECT id, vehicle_id, start, "end", lon, lat, zone, duration_s, profile,
       ST_SetSRID(ST_Point(lon, lat), 4326)::geometry(Point, 4326) AS geom
FROM roadlake.stop_rows;
COMMENT ON VIEW roadlake.stops_by_profile IS 'One row per stop of a vehicle, of every profile.';

CREATE VIEW roadlake.stops AS
SELECT * FROM roadlake.stops_by_profile WHERE profile = 'car';
COMMENT ON VIEW roadlake.stops IS 'One row per stop of a vehicle.';
