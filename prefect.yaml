# `prefect deploy --all` registers all three schedules; docs/scheduling.md has the whole set-up.
name: latentab

# A run that is killed with its worker, as in a reboot, would block its deployment for ever. This
# step creates an automation that marks a run as crashed when its heartbeats have stopped.
build:
  - latentab.flows.recovery.crash_silent_runs:
      tag: latentab
      seconds: 300

# Workers import the flows from their own installation of latentab, so there is nothing to fetch.
push: null
pull: []

definitions:
  # After an outage, one of the missed runs goes ahead and the others are cancelled.
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW
  pool: &pool
    name: "{{ $LATENTAB_WORK_POOL }}"
    job_variables:
      env:
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "60"
        PREFECT_LOGGING_EXTRA_LOGGERS: latentab
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
        DO_NOT_TRACK: "1"

# A run starts in a temporary folder, so the config and the home must be absolute paths.
deployments:
  - name: refresh
    description: Embed new and changed rows with the frozen encoder, and measure drift.
    entrypoint: latentab.flows.refresh.refresh_features
    tags: [latentab]
    parameters:
      config: "{{ $LATENTAB_CONFIG }}"
      home: "{{ $LATENTAB_HOME }}"
      retrain_deployment: latentab-retrain/retrain
    schedules:
      - cron: "*/15 * * * *"
        timezone: UTC
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: score
    description: Refresh, and send every active entity's score to the config's scoring.out.
    entrypoint: latentab.flows.score.score_entities
    tags: [latentab]
    parameters:
      config: "{{ $LATENTAB_CONFIG }}"
      home: "{{ $LATENTAB_HOME }}"
      retrain_deployment: latentab-retrain/retrain
    schedules:
      - cron: "5 6 * * *"
        timezone: UTC
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: retrain
    description: Train a new encoder on all history, and promote it if it is no worse.
    entrypoint: latentab.flows.build.retrain_features
    tags: [latentab]
    parameters:
      config: "{{ $LATENTAB_CONFIG }}"
      home: "{{ $LATENTAB_HOME }}"
    schedules:
      - cron: "0 2 * * 0"
        timezone: UTC
    # No limit: a restart of the server would end a run that holds one. The flow has its own.
    concurrency_limit: null
    work_pool: *pool
