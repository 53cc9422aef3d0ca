# Fires when a run of latentab ends in a state that someone should look at.
# prefect automation create --from-file examples/alerts/automation.yaml
name: latentab needs attention
trigger:
  type: event
  posture: Reactive
  threshold: 1
  within: 0
  expect:
    - prefect.flow-run.Blocked # a drift limit kept new rows from being published
    - prefect.flow-run.Silent # a log has stopped, so no scores were sent
    - prefect.flow-run.Failed # bad input, or a fault that outlasted its retries
    - prefect.flow-run.Crashed # the process died
    - prefect.flow-run.Cancelled # the run before it had not ended, or someone cancelled it
    - prefect.flow-run.Held # a retrained version was published, but did not become current
  match_related:
    prefect.resource.role: flow
    prefect.resource.name: latentab-*
actions:
  # To get a message, put your notification block here:
  #   type: send-notification
  #   block_document_id: ID
  #   body: "{{ flow_run.name }}: {{ flow_run.state.message }}"
  - type: do-nothing
