# A roadlake project. ${NAME} reads the environment, which is where secrets belong.
# After a change, `roadlake doctor` checks each service.

# Any librdkafka setting. Without `kafka`, data comes from `roadlake import` alone.
# kafka:
#   bootstrap.servers: localhost:9092
#   security.protocol: SASL_SSL
#   sasl.mechanism: SCRAM-SHA-512
#   sasl.username: roadlake
#   sasl.password: ${KAFKA_PASSWORD}

# Where files are kept: a folder, or s3://bucket/prefix.
storage: lake

# The record of every file and offset. Left out: SQLite, in .roadlake/.
# catalog: postgresql://roadlake:${CATALOG_PASSWORD}@localhost/roadlake

# Where speeds and traces are loaded. Left out: the latest speeds go to speeds.gpkg.
# postgis: postgresql://roadlake:${POSTGIS_PASSWORD}@localhost/gis

layers:
  gps:
    topic: gps
    codec: gps  # JSON with vehicle_id, lon, lat and timestamp
    # fields: {vehicle_id: device.id, lon: position.lng, lat: position.lat, timestamp: sent_at}
    format: parquet
    index: [time:timewindow:3600000, tile:xyz:8]
    flush: 30 s
    # ttl: 365 days  # left out: for ever

matching:
  layer: gps
  window: 5 min    # speeds are measured per window
  lateness: 1 min  # how long a window waits for slow messages; later ones reopen it
  max_gap: 5 min   # a longer silence ends a matched path
  parking: 2 min   # a longer standstill does not count toward speeds
  # ttl: 365 days  # of matched traces, once their fixes have expired; left out: for ever
  # engine: osrm   # left out: the built-in matcher
  # url: http://127.0.0.1:5000

# maps: {watch: incoming, auto_promote: true}  # add the maps that appear there, and switch to them
# traffic: {timezone: Europe/Lisbon}           # left out: that of the map
# topics: {speeds: speeds, traces: traces}     # send the results to Kafka too
# alerts: {webhook: "${ALERT_WEBHOOK}"}        # failed runs, lag and silent topics
