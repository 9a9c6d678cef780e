# roadlake with workers, and the servers that it needs. docs/scaling.md says how to start it.
x-roadlake: &roadlake
  build: .
  init: true
  restart: unless-stopped
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in .env}
    AWS_ACCESS_KEY_ID: roadlake
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
    ROADLAKE_TOKEN: ${ROADLAKE_TOKEN:?set it in .env}
  volumes:
    - ./deploy/roadlake.yaml:/project/roadlake.yaml:ro
  depends_on:
    postgis: {condition: service_healthy}
    redis: {condition: service_started}
    s3: {condition: service_started}
    topic: {condition: service_completed_successfully}

services:
  # Dagster's daemon and UI. Exports are written to its volume.
  daemon:
    <<: *roadlake
    command: [up, --port, "3000"]
    ports: ["127.0.0.1:3000:3001"]
    volumes:
      - project:/project
      - ./deploy/roadlake.yaml:/project/roadlake.yaml:ro

  # The UI listens on its container's loopback, which a published port does not reach.
  ui:
    image: alpine/socat:1.8.0.3
    restart: unless-stopped
    network_mode: service:daemon
    command: ["TCP-LISTEN:3001,fork,reuseaddr", "TCP:127.0.0.1:3000"]

  # The speed map and the HTTP APIs.
  web:
    <<: *roadlake
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:8470:8470"]

  worker:
    <<: *roadlake
    command: [worker]
    deploy: {replicas: 2}

  kafka:
    image: apache/kafka:4.0.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]

  topic:
    image: apache/kafka:4.0.0
    restart: on-failure
    depends_on: [kafka]
    command: >
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic gps --partitions 8

  postgis:
    image: postgis/postgis:17-3.5
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: roadlake
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, roadlake]
      interval: 5s
      retries: 30
    volumes:
      - postgis:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/20_databases.sql:ro

  # It holds only the queue, which the daemon fills again.
  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]

  # Each folder of its volume is a bucket.
  s3:
    image: rclone/rclone:1.70
    restart: unless-stopped
    entrypoint:
      - sh
      - -c
      - mkdir -p /data/roadlake && exec rclone serve s3 /data --addr :9000 --auth-key "$$KEY"
    environment:
      KEY: roadlake,${S3_SECRET:?set it in .env}
    volumes: ["s3:/data"]

volumes:
  project:
  kafka:
  postgis:
  s3:
