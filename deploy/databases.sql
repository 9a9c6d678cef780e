-- The image has made the database `roadlake`, with PostGIS in it.
CREATE DATABASE dagster;
