"""The last steps of an update: gather its files, log it to MLflow, and publish it."""

from latentab.feature_store import publishing
from latentab.feature_store.files import share_folder
from latentab.feature_store.manifest import TrackingRecord
from latentab.pipeline.state.result import files_in_step
from latentab.pipeline.steps.stage import Staged
from latentab.pipeline.steps.successor import counted, share_fitted, successor_of, track_successor
from latentab.pipeline.steps.validate import Validated
from latentab.pipeline.update.embed import Written
from latentab.pipeline.update.match import Matched
from latentab.pipeline.update.monitor import Monitored
from latentab.pipeline.update.read import Arrival

# The report plots these. MLflow keeps them all.
_MAX_SCORES = 100


def stage(
    arrival: Arrival, validated: Validated, matched: Matched, written: Written, monitored: Monitored
) -> Staged:
    """The encoder and the models are those of the version that is updated."""
    base, manifest, changes = arrival.base, arrival.base.manifest, matched.changes
    files = files_in_step(folder := arrival.work.new_folder("stage"))
    for result in (validated, matched, written):
        share_folder(result.files.path, files.path)
    share_fitted(base, files)
    counts = {**manifest.split.rows, "new": manifest.split.rows.get("new", 0) + changes.n_added}
    split = manifest.split.replace(rows=counts)
    if base.absent_folds.exists():  # some of the added rows may have their old split
        split = counted(manifest, files)["split"]
    series = [*manifest.performance_history, *filter(None, [monitored.performance])]
    description = successor_of(manifest, "update").replace(
        deleted=arrival.deleted_digest,
        n_rows=manifest.n_rows + changes.n_added,
        types=manifest.types | {name: str(dtype) for name, dtype in matched.types.items()},
        data=arrival.data.replace(added=changes.n_added, changed=changes.n_changed),
        validation=validated.record,
        derivation=derivation.describe() if (derivation := arrival.loaded.derivation) else None,
        inputs=matched.inputs,
        split=split,
        monitor=monitored.readings,
        performance=monitored.performance,
        performance_history=series[-_MAX_SCORES:],
        warnings=[*arrival.warnings, *validated.warnings, *matched.warnings, *monitored.warnings],
    )
    return Staged(arrival.work, folder, [], description)


def track(arrival: Arrival, staged: Staged) -> TrackingRecord:
    return track_successor(arrival.work.home, staged.description, staged.files, arrival.base)


def publish(arrival: Arrival, staged: Staged, tracked: TrackingRecord) -> int:
    return publishing.publish(
        arrival.work.feature_set,
        staged.files,
        staged.description,
        tracked,
        replaces=arrival.base.number,
        checked=[arrival.base],
    )
