# Fires when no refresh has succeeded for three periods, and again every three periods after that.
# prefect automation create --from-file examples/alerts/no-refresh.yaml
name: latentab has stopped refreshing
trigger:
  type: event
  posture: Proactive # fires when the expected events do not come
  threshold: 1
  within: 2700 # seconds: three periods of 15 minutes
  # Each success starts the wait again. A refresh that finds nothing new ends as Unchanged.
  after: [prefect.flow-run.Completed, prefect.flow-run.Unchanged]
  expect: [prefect.flow-run.Completed, prefect.flow-run.Unchanged]
  match_related:
    - prefect.resource.role: flow
      prefect.resource.name: latentab-refresh
    # If this server refreshes several feature sets, make one automation for each, and name its
    # deployment here. `latentab serve` names a deployment after its feature set.
    - prefect.resource.role: deployment
      prefect.resource.name: "*"
actions:
  # To get a message, put your notification block here:
  #   type: send-notification
  #   block_document_id: ID
  #   body: No refresh has succeeded for 45 minutes.
  - type: do-nothing
