# prefect automation create --from-file examples/alerts/automation.yaml
name: latentab needs attention
trigger:
  type: event
  posture: Reactive
  threshold: 1
  within: 0
  expect:
    - prefect.flow-run.Blocked # a monitor kept new rows out
    - prefect.flow-run.Failed # bad input, or a fault that outlasted its retries
    - prefect.flow-run.Crashed
    - prefect.flow-run.Held # a retrained version stayed a candidate
  match_related:
    prefect.resource.role: flow
    prefect.resource.name: latentab-*
actions:
  # To be told, put your notification block here:
  #   type: send-notification
  #   block_document_id: ID
  #   body: "{{ flow_run.name }}: {{ flow_run.state.message }}"
  - type: do-nothing
