# Check it with `otdist serve deploy/schedules.yaml --check`; docs/guides/service.md has the details.
# Relative paths start from the folder in which the service was started.

defaults:
  timezone: Europe/Paris
  retries: 2
  retry_delay_seconds: 120
  settings:
    scheduler: tcp://127.0.0.1:8786

schedules:
  # Fails, and so can trigger a Prefect automation, when yesterday's rows have moved from the reference.
  daily-drift:
    job: distance
    cron: "0 6 * * *"
    settings:
      reference: data/reference.parquet
      current: data/{yesterday:%Y/%m}/{yesterday}.parquet
      fail_above: 0.1
      out: runs/drift/{yesterday}

  weekly-sample:
    job: sample
    cron: "0 7 * * mon"
    settings:
      tables: data/{date:%Y}/*/*.parquet
      sensitive: [sex]
      outcome: approved
      where: [age >= 18]
      size: 1000
      out: runs/sample/{date}

  nightly-benchmark:
    job: benchmark
    cron: "0 1 * * *"
    retries: 0
    settings:
      # It starts clusters of its own.
      scheduler: null
      size: large
      history: runs/benchmark/history.parquet
      out: runs/benchmark/{date}
