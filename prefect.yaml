# `prefect deploy --all` registers this schedule; docs/scheduling.md has the whole set-up.
name: latentab

# Workers import the flow from their own installation of latentab, so there is nothing to fetch.
build: null
push: null
pull: []

deployments:
  - name: nightly
    description: Learn, compare and publish a table's features.
    entrypoint: latentab.flows.build.build_features
    # A run starts in a temporary folder, so both paths must be absolute.
    parameters:
      config: "{{ $LATENTAB_CONFIG }}"
      home: "{{ $LATENTAB_HOME }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # After an outage, one of the missed runs goes ahead and the others are cancelled.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: "{{ $LATENTAB_WORK_POOL }}"
      job_variables:
        env:
          PREFECT_LOGGING_EXTRA_LOGGERS: latentab
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
          DO_NOT_TRACK: "1"
