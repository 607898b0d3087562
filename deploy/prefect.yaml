# For those who already run Prefect work pools; `otdist serve` needs none. With otdist installed on both sides:
#
#     OTDIST_FOLDER=/srv/otdist prefect worker start --pool otdist --type process --install-policy never
#     prefect deploy --all --prefect-file deploy/prefect.yaml
#
# Prefect stores these parameters as they are, so keep credentials out of the URLs.
name: otdist
prefect-version: "3.4.0"

# A process worker would otherwise run in a temporary folder, and delete the results with it.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $OTDIST_FOLDER }}"

deployments:
  - name: pooled-drift
    entrypoint: otdist_pipelines.flows.scheduled
    # For a hard stop not to hold this slot for good, start Prefect's server with
    # PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
    concurrency_limit: 1
    schedules:
      - cron: "0 6 * * *"
        timezone: &zone Europe/Paris
    parameters:
      job: distance
      timezone: *zone
      settings:
        reference: data/reference.parquet
        current: data/{yesterday:%Y/%m}/{yesterday}.parquet
        out: runs/pooled-drift/{yesterday}
    work_pool:
      name: otdist
      job_variables:
        env:
          PREFECT_LOGGING_EXTRA_LOGGERS: otdist_pipelines
