"""Free a deployment whose run was killed before it could report its end, as happens in a reboot.

The refresh and scoring deployments allow one run at a time. Prefect counts a killed run as still
running, so it would cancel every later run. Marking the killed run as crashed lets the next start.
"""

from datetime import timedelta

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import (
    DeploymentFilter,
    DeploymentFilterId,
    FlowRunFilter,
    FlowRunFilterState,
    FlowRunFilterStateType,
)
from prefect.client.schemas.objects import StateType
from prefect.events import AutomationCore, EventTrigger, Posture, ResourceSpecification
from prefect.events.actions import ChangeFlowRunState
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, State

AUTOMATION = "latentab marks silent runs as crashed"
_UNDER_WAY = FlowRunFilterStateType(
    any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
)


def crash_abandoned_runs(deployment_name: str) -> list[str]:
    """Mark the runs in progress of the deployment ``FLOW/NAME`` as crashed, and return their names.

    Call this only when no process can be running them.
    """
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(deployment_name)
        except ObjectNotFound:
            return []
        runs = client.read_flow_runs(
            deployment_filter=DeploymentFilter(id=DeploymentFilterId(any_=[deployment.id])),
            flow_run_filter=FlowRunFilter(state=FlowRunFilterState(type=_UNDER_WAY)),
        )
        for run in runs:
            crashed: State = Crashed(message="'latentab serve' was killed during this run.")
            client.set_flow_run_state(run.id, crashed, force=True)
        # The count of runs in progress also stays too high if someone deleted the killed run.
        if limit := deployment.global_concurrency_limit:
            client.update_global_concurrency_limit(
                limit.name, GlobalConcurrencyLimitUpdate(active_slots=0)
            )
    return [run.name for run in runs]


def crash_silent_runs(tag: str, seconds: float) -> dict[str, str]:
    """Have the server mark a run with this tag as crashed after so many seconds with no heartbeat.

    This is a build step of ``prefect.yaml``, where any of several workers may have a run, and only
    its heartbeats show that it is alive. It creates or updates one automation, and returns its id.
    """
    signs_of_life = {f"prefect.flow-run.{name}" for name in ("Pending", "Submitting", "heartbeat")}
    automation = AutomationCore(
        name=AUTOMATION,
        description="Lets the next scheduled run start after a worker or its host was killed.",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
            match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{tag}"}),
            for_each={"prefect.resource.id"},
            after=signs_of_life,
            expect={"prefect.flow-run.*"},
            within=timedelta(seconds=seconds),
        ),
        actions=[
            ChangeFlowRunState(
                name="Crashed",
                state=StateType.CRASHED,
                force=False,  # so a run that has ended keeps its state
                message=f"The run sent no heartbeat for {seconds:g} seconds.",
            )
        ],
    )
    with get_client(sync_client=True) as client:
        if not (found := client.read_automations_by_name(AUTOMATION)):
            return {"automation_id": str(client.create_automation(automation))}
        # An update makes the server forget which runs it is watching, and a start-up script may
        # well deploy again after the very reboot that killed one.
        if found[0].trigger != automation.trigger:
            client.update_automation(found[0].id, automation)
        return {"automation_id": str(found[0].id)}
