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
from latentab.pipeline.update.read import Batch

# The report plots these. MLflow keeps them all.
_MAX_HISTORY = 100


def stage(
    batch: Batch, validated: Validated, matched: Matched, written: Written, monitored: Monitored
) -> Staged:
    """The encoder and the models are those of the version that is updated."""
    base, manifest, changes = batch.base, batch.base.manifest, matched.changes
    files = files_in_step(folder := batch.work.new_folder("stage"))
    for result in (validated, matched, written):
        share_folder(result.files.path, files.path)
    share_fitted(base, files)
    counts = {**manifest.split.rows, "new": manifest.split.rows.get("new", 0) + changes.n_added}
    split = manifest.split.replace(rows=counts)
    if base.absent_folds.exists():  # some of the added rows may have their old split
        split = counted(manifest, files)["split"]
    history = [*manifest.performance_history, *filter(None, [monitored.performance])]
    description = successor_of(manifest, "update").replace(
        deleted=batch.deleted_digest,
        n_rows=manifest.n_rows + changes.n_added,
        types=manifest.types | {name: str(dtype) for name, dtype in matched.types.items()},
        data=batch.data.replace(added=changes.n_added, changed=changes.n_changed),
        validation=validated.record,
        derivation=matched.derivation,
        split=split,
        monitor=monitored.readings,
        performance=monitored.performance,
        performance_history=history[-_MAX_HISTORY:],
        warnings=[*batch.warnings, *validated.warnings, *matched.warnings, *monitored.warnings],
    )
    return Staged(batch.work, folder, [], description)


def track(batch: Batch, staged: Staged) -> TrackingRecord:
    return track_successor(batch.work.home, staged.description, staged.files, batch.base)


def publish(batch: Batch, staged: Staged, tracked: TrackingRecord) -> int:
    return publishing.publish(
        batch.work.feature_set,
        staged.files,
        staged.description,
        tracked,
        replaces=batch.base.number,
        checked=[batch.base],
    )
