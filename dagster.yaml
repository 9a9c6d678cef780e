# Dagster's instance. `roadlake up` and `roadlake run` copy it into the project.
telemetry:
  enabled: false
nux:
  enabled: false

# The sensors keep their own runs apart, and the engine is safe beside any other. With a limit
# here, runs that a power cut left behind would block the queue.
run_queue:
  max_concurrent_runs: -1
  dequeue_interval_seconds: 1

run_monitoring:
  enabled: true
  start_timeout_seconds: 180

sensors:
  use_threads: true

# The engine reports progress through this logger.
python_logs:
  managed_python_loggers: [roadlake]
  python_log_level: INFO

retention:
  sensor:
    purge_after_days: {skipped: 1, failure: 7, success: 7}
  schedule:
    purge_after_days: 30
