# Dagster's instance. `roadlake up` and `roadlake run` copy it into the project, and add
# roadlake's own storage and launcher.
telemetry:
  enabled: false
nux:
  enabled: false

# The sensors keep their own runs apart, and the engine is safe beside any other.
run_queue:
  max_concurrent_runs: -1
  dequeue_interval_seconds: 1

# The sensors end dead runs, by one rule for every instance and launcher.
run_monitoring:
  enabled: false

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
