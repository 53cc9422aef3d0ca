"""Publishing the newest rows under the encoder of another version."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError, quoted
from latentab.config import RunConfig
from latentab.config.run import asks_the_same
from latentab.data.identity import KEY, batch_hashes
from latentab.derived.derivation import Derivation
from latentab.derived.groups import with_sizes
from latentab.derived.rows import DerivedRows
from latentab.feature_store import publishing
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.files import share_folder
from latentab.feature_store.layout import Version, VersionFolder
from latentab.feature_store.manifest import Promotion
from latentab.feature_store.scanning import scan
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.editions import united
from latentab.inputs.pinning import Since, pin
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.forgetting.scrubbing import Scrubber, without_quotes
from latentab.pipeline.forgetting.traces import Traces, deleted_rows
from latentab.pipeline.request import config_for, load_version
from latentab.pipeline.state.result import Warnings, files_in_step
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.embed import stored_rows
from latentab.pipeline.steps.successor import counted, share_fitted, successor_of, track_successor
from latentab.pipeline.stored.absent import PLACES, remember_absent, with_absent_places
from latentab.pipeline.stored.column_types import Types, retyped
from latentab.pipeline.stored.inputs import as_now, inputs_of, later_state
from latentab.pipeline.stored.merging import merged, replaced
from latentab.pipeline.stored.newest import STAMP, ahead_in, ahead_of, earlier_rows, stamps
from latentab.pipeline.stored.parts import Parts
from latentab.pipeline.stored.twins import folds_of_added
from latentab.readers.source import Source, blaming, open_source


def publish_caught_up(
    work: Work,
    fitted: Version,
    source: Version,
    current: Version,
    going_back: bool,
    promotion: Promotion | None = None,
    unites: bool = False,
) -> int:
    """Publish the rows of ``source`` with the encoder and models of ``fitted``.

    Unless this is ``going_back`` to an earlier encoder, rows that only ``fitted`` has are kept too,
    as are its later corrections. They are what a held retrain was given. With ``unites``, they are
    kept in either case.
    """
    for version in {fitted, source}:
        version.check()
    folder, warn, deleted = work.new_folder("catch-up"), Warnings(), Deleted.of(work.feature_set)
    staged, config = files_in_step(folder), config_for(fitted.manifest, source.manifest.label, {})
    manifest, rival = fitted.manifest, None if going_back and not unites else fitted
    clean = _without_deleted(fitted, deleted, folder)
    loaded = load_version(clean, config)
    with blaming(f"{manifest.label} cannot take the rows of {source.manifest.label}"):
        types = _source_types(fitted, source, loaded)
        table, ledger = _gather(
            source, rival, _shared_derived(fitted, source), types, deleted, folder
        )
        inputs, table = _derive(fitted, source, rival, table, deleted, folder, warn)
    ledger = _restamped(ledger, table, _shared_derived(fitted, source))
    ledger = _with_splits(ledger, fitted, table, loaded)
    embed = partial(stored_rows, loaded.model)
    parts, start = Parts(staged.data, config.rows_per_file), 0
    for batch in table.batches():
        parts.write(embed(batch, ledger.slice(start, len(batch))))
        start += len(batch)
    if config.keep_superseded:
        versions = [source, *filter(None, [rival])]
        _keep_corrected(versions, table, ledger, embed, staged, config, warn)
    (derivation := loaded.derivation).save(staged)
    inputs.save(staged)
    share_fitted(clean, staged)
    remember_absent(staged, [_places_in(fitted).join(ledger, on=KEY, how="anti")])
    share_folder(clean.validation, staged.validation)
    added, changed = ahead_of(ledger[STAMP], stamps(current))
    schema = scan(staged.parts).collect_schema()
    counts = {"added": int(added.sum()), "changed": int(changed.sum()), "removed": None}
    description = successor_of(without_quotes(manifest), "catch-up").replace(
        **counted(manifest, staged),
        parent_version=source.number,
        deleted=deleted.digest,
        types={name: str(dtype) for name, dtype in schema.items()},
        columns=manifest.columns.replace(source=list(types)),
        data=source.manifest.data.replace(**counts, notes=[]),
        derivation=derivation.describe() if derivation else None,
        inputs=inputs.records(PinnedInputs.load(source)),
        promotion=promotion,
        shortfall=promotion.shortfall if promotion else manifest.shortfall,
        warnings=warn,
    )
    return publishing.publish(
        work.feature_set,
        staged,
        description,
        track_successor(work.home, description, staged, fitted),
        replaces=current.number,
        checked=[fitted, source],
        restores_encoder=going_back,
    )


def _without_deleted(fitted: Version, deleted: Deleted, folder: Path) -> VersionFolder:
    if not deleted or fitted.manifest.deleted == deleted.digest:
        return fitted
    scrubber = Scrubber(Traces.find([fitted], deleted), folder, messages=True)
    scrubber.version(fitted, clean := VersionFolder(folder / "clean"))
    return clean


def _source_types(fitted: Version, source: Version, loaded: LoadedVersion) -> Types:
    """Return the source columns of both versions, or say why their rows cannot be combined."""
    ours, theirs = fitted.manifest, source.manifest
    if ours.split.key != theirs.split.key:
        raise InputError(
            f"they are keyed by {ours.split.key or 'content'} and {theirs.split.key or 'content'}."
        )
    if not asks_the_same(ours.settings, theirs.settings):
        raise InputError("their labels answer different questions.")
    needed = loaded.needs if ours.split.key else {*ours.columns.source, *theirs.columns.source}
    if lacking := [n for n in needed if n not in theirs.columns.source or n not in ours.types]:
        raise InputError(f"only one of them has {quoted(lacking)}.")
    made = set(ours.types) - set(ours.columns.source)
    if clashing := [name for name in theirs.columns.source if name in made]:
        raise InputError(f"it makes the columns {quoted(clashing)} itself.")
    types = {**scan(fitted.parts).collect_schema(), **scan(source.parts).collect_schema()}
    return {name: types[name] for name in (*ours.columns.source, *theirs.columns.source)}


def _shared_derived(fitted: Version, source: Version) -> list[str]:
    return [n for n in fitted.manifest.columns.derived if n in source.manifest.columns.derived]


def _gather(
    source: Version,
    rival: Version | None,
    shared: list[str],
    types: Types,
    deleted: Deleted,
    folder: Path,
) -> tuple[Source, pl.DataFrame]:
    """Return the rows, and their stamps with a hash of the ``shared`` derived values they had."""

    def ledger_of(version: Version) -> pl.DataFrame:
        rows = open_source(version.data)
        hashes = batch_hashes(rows.batches(shared)) if shared else np.zeros(rows.n_rows, np.uint64)
        return rows.read(STAMP).with_columns(derived=hashes)

    # Collapsed groups cannot be derived again, since the store lacks their members.
    if source.manifest.settings.groups.collapse:
        stored = scan(source.parts).collect_schema()
        types = {**types, **{name: stored[name] for name in shared}}
    changes, ledger = ahead_in(rival, source, types, folder / "typed"), ledger_of(source)
    if rival:
        theirs, places = ledger_of(rival), changes.places[changes.differs]
        ledger = replaced(ledger, places, theirs.filter(changes.differs))
        ledger = pl.concat([ledger, theirs.filter(changes.added)])
    table = merged(source, changes, types, folder / "rows")
    kept = ~np.concatenate([deleted_rows(part, deleted) for part in table.files])
    return without_deleted(table, deleted), ledger.filter(kept)


def _derive(
    fitted: Version,
    source: Version,
    rival: Version | None,
    table: Source,
    deleted: Deleted,
    folder: Path,
    warn: Warnings,
) -> tuple[PinnedInputs, Source]:
    """Make the encoder's derived columns from the side tables and logs as they are now."""
    derivation = Derivation.load(fitted)
    ours, theirs = (inputs_of(each, deleted, folder / "kept") for each in (fitted, source))
    if derivation.group or Derivation.load(source).group:
        if derivation.describe() != Derivation.load(source).describe():
            raise InputError("their groups are collapsed with different derived columns.")
        return theirs, table
    pins = []
    for own in ours.sources():
        other = theirs.like(own.input, loosely=True) or own
        pairs = [(other, open_source(source.data)), (own, open_source(fitted.data))]
        pairs = sorted(pairs, key=lambda pair: -pair[0].read_at) if rival else pairs[:1]
        latest = (
            pairs[0][0]
            if own.input.time or not rival
            else united(pairs[0], pairs[1], folder / "kept")
        )
        pins.append(latest.but(input=latest.input.model_copy(update={"name": own.input.name})))
    elsewhere = partial(later_state, source, deleted, folder / "kept")
    known = Since(PinnedInputs(pins), table, deleted, elsewhere)
    wanted = as_now(derivation.sources, known.inputs, fitted.manifest.settings)
    optional = [each.model_copy(update={"is_needed": False}) for each in wanted]
    rows = DerivedRows.of(derivation, table, pin(optional, known, folder / "pinning", warn), warn)
    return with_sizes(rows.inputs, table, derivation.grouped_by), rows.members


def _restamped(ledger: pl.DataFrame, table: Source, shared: list[str]) -> pl.DataFrame:
    """A row keeps its ``_written_at``, unless a changed log or side table has corrected it."""
    if shared:
        is_same = pl.col("derived") == pl.Series(batch_hashes(table.batches(shared)))
        written = pl.when(is_same).then("_written_at").otherwise(datetime.now(UTC))
        ledger = ledger.with_columns(_written_at=written)
    return ledger[STAMP]


def _with_splits(
    ledger: pl.DataFrame, fitted: Version, table: Source, loaded: LoadedVersion
) -> pl.DataFrame:
    """A row that the encoder was trained on gets its fold back. To it, any other row is new."""
    both = ledger.join(_places_in(fitted), on=KEY, how="left", maintain_order="left")
    folds = both["_fold"]
    if (added := both["_split"].is_null().to_numpy()).any():
        twins = folds_of_added(fitted, table, added, loaded.needs)
        folds = folds.scatter(np.flatnonzero(added), twins)
    placed = both.select(*KEY, pl.col("_split").fill_null("new"), folds, "_written_at")
    return with_absent_places(placed, fitted)


def _places_in(version: Version) -> pl.DataFrame:
    return scan(version.parts).select(PLACES).collect()


def _keep_corrected(
    versions: list[Version],
    table: Source,
    ledger: pl.DataFrame,
    embed: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame],
    staged: VersionFolder,
    config: RunConfig,
    warn: Warnings,
) -> None:
    """Write the rows as they were before each correction, for ``join --as-known``."""
    parts, places = Parts(staged.superseded, config.rows_per_file), ledger.drop("_written_at")
    for rows in earlier_rows(versions, ledger[STAMP]):
        if not set(table.schema) <= set(rows.columns):
            warn("the columns have changed, so values from before corrections are not kept.")
            continue
        own = rows[STAMP].join(places, on=KEY, how="left", maintain_order="left")
        parts.write(embed(retyped(rows[list(table.schema)], table.schema), own[ledger.columns]))
    parts.merge_small()
