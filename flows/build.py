"""The flows that train: from a raw table to a published version.

The steps are imported inside the functions, so that serving or deploying a flow loads no torch.
"""

from typing import TYPE_CHECKING, Any

from prefect.runtime import deployment
from prefect.states import Cancelled, Completed

from latentab.config import RunConfig, load_config
from latentab.config.sections import RetentionSettings
from latentab.flows.secrets import flow
from latentab.pipeline.state.cluster import spreading
from latentab.pipeline.state.pending import changing_pending
from latentab.pipeline.state.work import feature_set_of, only_retrain_of, publishing_work, with_name
from latentab.places.home import find_home
from latentab.runtime.budget import allowing
from latentab.tasks.artifacts import show_version, showing_refusal

if TYPE_CHECKING:
    from latentab.pipeline.steps.snapshot import Snapshot
    from latentab.pipeline.steps.stage import Learned


@flow("latentab-run")
def build_features(config: str | dict[str, Any], home: str | None = None) -> dict[str, Any]:
    """Learn, compare and publish a table's features; return what ``latentab run --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    return _build(load_config(config), home, retraining=False)


@flow("latentab-retrain")
def retrain_features(config: str | dict[str, Any], home: str | None = None) -> Any:
    """As ``build_features``, on the current version's rows together with the config's data.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    settings = load_config(config)
    if not deployment.id:
        return _build(settings, home, retraining=True)
    # Prefect's own limit is a lease that its server forgets on a restart, which ends the run.
    with only_retrain_of(feature_set_of(settings, folder := find_home(home)).name, folder) as alone:
        if alone:
            return _build(settings, home, retraining=True)
    return Cancelled(message="Another retrain of this feature set is under way.")


def _learn(snapshot: "Snapshot", config: RunConfig) -> "Learned":
    from latentab.tasks import steps

    with showing_refusal(snapshot.work.name):
        validated = steps.validate(snapshot, config)
    table = steps.derive(snapshot, config)
    splits = steps.split(table, config)
    prepared = steps.prepare(table, splits, config)
    encoder = steps.pretrain(table, splits, prepared, config)
    embedded = steps.embed(table, splits, encoder, config)
    trained = steps.train(table, splits, encoder, embedded, config) if config.target else None
    return steps.Learned(validated, table, splits, prepared, encoder, embedded, trained)


def _make_version(snapshot: "Snapshot", config: RunConfig) -> int:
    from latentab.tasks import steps

    with spreading(config.dask, snapshot.work.home, snapshot.work.name):
        learned = _learn(snapshot, config)
        table, splits = learned.table, learned.splits
        encoder, trained = learned.encoder, learned.trained
        decided = steps.decide(table, splits, encoder, trained, config)
        explained = steps.explain(table, splits, encoder, trained, config) if trained else None
        fit = steps.Fit(encoder, learned.embedded, trained)
        if config.refit and trained:
            refitted = steps.refit(table, splits, encoder, config)
            rows = steps.embed(table, splits, refitted, config)
            champion = steps.refit_champion(table, splits, encoder, trained, refitted, rows, config)
            fit = steps.Fit(refitted, rows, champion)
    staged = steps.stage(learned, fit, decided, explained, config)
    tracked = steps.track(staged, encoder, trained)
    return steps.publish(snapshot, staged, tracked)


def _build(config: RunConfig, home: str | None, retraining: bool) -> Any:
    from latentab.tasks import steps

    config = steps.for_retraining(config) if retraining else config
    config = with_name(config, folder := find_home(home))
    with (
        allowing(config.total_time_budget),
        publishing_work(folder, str(config.name), resumable=True) as work,
    ):
        config = steps.with_stored_step_name(config, work.feature_set) if retraining else config
        snapshot = steps.take_snapshot(work, config, retraining)
        steps.check_tracking(folder, work.name)
        unchanged = steps.find_unchanged(snapshot, config)
        number = unchanged or _make_version(snapshot, config)
        with changing_pending(work.feature_set) as pending:
            pending.retrain_wanted = False
        result = steps.announce(folder, work.feature_set, number) | {"skipped": bool(unchanged)}
    if config.retention != RetentionSettings():
        steps.apply_retention(folder, work.feature_set, config.retention)
    if unchanged:
        return Completed(name="Unchanged", data=result)
    show_version(result)
    if result["promotion"]["promoted"]:
        return result
    return Completed(name="Held", message=result["promotion"]["reason"], data=result)
