"""Publishing the current version without the entities that have been deleted."""

import shutil

from latentab.base.errors import InputError
from latentab.derived.derivation import Derivation
from latentab.derived.groups import with_sizes
from latentab.feature_store import publishing
from latentab.feature_store.layout import Version, VersionFolder
from latentab.inputs.collection import PinnedInputs
from latentab.pipeline.forgetting.scrubbing import Scrubber, without_quotes
from latentab.pipeline.state.result import files_in_step
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.successor import counted, successor_of, track_successor
from latentab.pipeline.stored.parts import Parts
from latentab.readers.source import open_source


def publish_without(
    work: Work,
    base: Version,
    scrubber: Scrubber,
    replaces: int | None = None,
    going_back: bool = False,
) -> int | None:
    """Return the new version's number, or None if ``base`` holds nothing of those entities.

    If the scrubber cuts messages, a warning that quotes values is reason enough for one.
    ``replaces`` is the current version, if ``base`` is not.
    """
    base.check()
    staged = files_in_step(folder := work.new_folder("forget"))
    manifest = without_quotes(base.manifest)
    changed = scrubber.version(base, staged) | _recount_groups(
        staged, VersionFolder(folder / "new")
    )
    if not (changed or (scrubber.messages and manifest.encode() != base.manifest.encode())):
        return None
    for own in (staged.data, staged.superseded):  # no two versions share a file's name
        names, parts = Parts(own), sorted(own.glob("*.parquet"))
        for part in parts:
            names.take(part)
    counts = counted(manifest, staged)
    if not counts["n_rows"]:
        raise InputError(f"that would leave {manifest.name!r} with no rows.")
    description = successor_of(manifest, "delete").replace(
        **counts,
        inputs=(inputs := PinnedInputs.load(staged)).records(inputs),
        deleted=scrubber.traces.deleted.digest,
        data=manifest.data.replace(added=0, changed=0, removed=manifest.n_rows - counts["n_rows"]),
    )
    tracked = track_successor(work.home, description, staged, base)
    return publishing.publish(
        work.feature_set,
        staged,
        description,
        tracked,
        replaces=replaces or base.number,
        checked=[base],
        restores_encoder=going_back,
    )


def _recount_groups(staged: VersionFolder, scratch: VersionFolder) -> bool:
    """A group that has lost a member may come with fewer rows from now on."""
    derivation = Derivation.load(staged)
    if derivation.group or not derivation.grouped_by:
        return False
    before = PinnedInputs.load(staged)
    after = with_sizes(before, open_source(staged.data), derivation.grouped_by)
    if is_changed := after.differs_from(before):
        derivation.save(scratch)
        after.save(scratch)
        for new in (scratch.derived, scratch.inputs):
            shutil.rmtree(staged.file(new.name), ignore_errors=True)
            new.rename(staged.file(new.name))
    return is_changed
