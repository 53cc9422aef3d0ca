"""``embed`` and ``predict``: a stored version applied to a file of new rows."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from pyarrow import parquet

from latentab.applying.applier import Applied, Applier
from latentab.applying.entities import moment_of, rows_as_of
from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError
from latentab.base.names import SOURCE_SUFFIX
from latentab.config import RunConfig
from latentab.data.limits import check_cells
from latentab.databases.exports import one_snapshot
from latentab.derived.rows import DerivedRows
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input
from latentab.inputs.pinning import pin
from latentab.pipeline.commands.out_file import writing_to
from latentab.pipeline.commands.wanted import Wanted
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.question import active_entities
from latentab.pipeline.request import config_for, load_version, open_input
from latentab.pipeline.state.ordered import mapped_in_order
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.stored.inputs import as_now, since
from latentab.places.paths import Place, absolute
from latentab.preprocessing.doubts import Doubts
from latentab.readers.source import blaming
from latentab.runtime.progress import progress_bar

_ROWS_AT_ONCE = 16_384


def apply_version(
    home: Path,
    version: Version,
    data: str | None,
    out: Place,
    overrides: Mapping[str, Any],
    wanted: Wanted,
    at: str | None = None,
) -> dict[str, Any]:
    """Write one row for each input row, in order. ``out`` appears whole or not at all.

    With ``at``, the input lists entities, which are scored as of that time. A question needs
    no ``data``: its active entities are scored.
    """
    manifest, label = version.manifest, version.manifest.label
    if data is None and not manifest.settings.label:
        raise InputError(f"give a table of rows, since {label} was not made with --label.")
    config, warn = config_for(manifest, data or manifest.data.location, overrides), Warnings()
    if wanted.predict and not manifest.evaluation:
        raise InputError(f"{label} was made without a target, so it has nothing to predict.")
    read = [
        str(step.table) for name, step in config.source_steps if f"derive.{name}.table" in overrides
    ]
    with writing_to(out, home, config.places) as draft, one_snapshot(filter(None, [data, *read])):
        version.check("encoder", "champion", "derived", "inputs", "training_rows.npy")
        applier = wanted.applier(version, loaded := load_version(version, config))
        derived = derived_rows(version, loaded, applier, config, overrides, data, at, warn)
        kept = None if not wanted.predict else {*config.key_columns, *config.stored_key}
        with progress_bar("Predicting" if wanted.predict else "Embedding") as advance:
            total, writer = Applied({}, Doubts(), 0), None
            for batch, found in _applied(applier, derived):
                table = _joined(
                    batch, pl.DataFrame(found.columns, nan_to_null=not wanted.predict), kept
                ).to_arrow()
                writer = writer or parquet.ParquetWriter(draft, table.schema, **_encoding(table))
                writer.write_table(table)
                total.doubts.add(found.doubts)
                n_seen = total.n_training_rows + found.n_training_rows
                total = Applied(
                    found.columns, total.doubts, n_seen, total.n_exposed + found.n_exposed
                )
                advance(total.doubts.n_rows / max(derived.members.n_rows, 1))
        assert writer is not None
        writer.close()
    _warn_of(total, loaded, version, wanted, warn)
    return {
        "name": manifest.name,
        "version": manifest.version,
        "path": absolute(out),
        "n_rows": total.doubts.n_rows,
        "columns": list(total.columns),
        "training_rows": total.n_training_rows,
        "warnings": list(warn),
    }


def derived_rows(
    version: Version,
    loaded: LoadedVersion,
    applier: Applier,
    config: RunConfig,
    overrides: Mapping[str, Any],
    data: str | None,
    at: str | None,
    warn: Warnings,
) -> DerivedRows:
    given, inputs = open_input(config, version.manifest.types) if data else None, loaded.inputs
    wanted = as_now(loaded.derivation.sources, inputs, config, overrides)
    with TemporaryDirectory() as folder:
        if newer := [each for each in wanted if each.setting("table") in overrides]:
            known = since(version, Deleted.of(version.feature_set), scratch := Path(folder))
            inputs = PinnedInputs((*pin(newer, known, scratch, warn), *inputs))
        inputs = _with_ended(inputs, wanted)
        if at is not None or given is None:
            version.check("data")
            moment = moment_of("now" if at is None else at, version)
            if given is None:
                given = active_entities(version, loaded.derivation, inputs, moment)
                given = without_deleted(given, Deleted.of(version.feature_set))
            given = rows_as_of(given, moment, version, loaded.needs, warn)
        for note in given.notes:
            warn(note)
        loaded.require_columns(given, version.manifest.label)
        return applier.derive(given, inputs, warn)


def _with_ended(inputs: PinnedInputs, wanted: Sequence[Input]) -> PinnedInputs:
    """``derive.NAME.ended`` applies to the store's copy of a log too."""
    for each in wanted:
        if (own := inputs.like(each)) and own.input.ended != each.ended:
            changed = own.but(input=own.input.model_copy(update={"ended": each.ended}))
            inputs = PinnedInputs(changed if pinned is own else pinned for pinned in inputs)
    return inputs


def _applied(applier: Applier, derived: DerivedRows) -> Iterator[tuple[pl.DataFrame, Applied]]:
    """Yield each batch of the given rows with what is made of it, while later ones are made."""
    source, names = derived.members, applier.model.preprocessor.columns.names
    # Where the store holds one row a group, every member gets its group's values.
    names = [
        *names,
        *(n for n in applier.training_folds.columns if n in source.schema and n not in names),
    ]
    groups = derived.one_per_member(names).read() if derived.derivation.group else None

    given = deque[pl.DataFrame]()

    def pieces() -> Iterator[tuple[pl.DataFrame, list[str]]]:
        n_done = 0
        for batch in source.batches():
            for piece in list(batch.iter_slices(_ROWS_AT_ONCE)) or [batch]:
                own = piece if groups is None else groups.slice(n_done, len(piece))
                check_cells(rows := pl.DataFrame([own.get_column(name) for name in names]), n_done)
                given.append(piece)
                yield rows, names
                n_done += len(piece)

    with blaming(source.label):
        for applied in mapped_in_order(applier, pieces(), source.n_rows > _ROWS_AT_ONCE):
            yield given.popleft(), applied


def _joined(batch: pl.DataFrame, made: pl.DataFrame, keys: set[str] | None) -> pl.DataFrame:
    """Predictions come with the row's ``keys``. Embeddings come with the whole row."""
    if keys is None:
        return pl.DataFrame([*(values for values in batch if values.name not in made), *made])
    kept = (v.alias(v.name + SOURCE_SUFFIX * (v.name in made)) for v in batch if v.name in keys)
    return pl.DataFrame([*kept, *made])


def _encoding(table: Any) -> dict[str, Any]:
    """Trying a dictionary on floats, which never repeat, would take most of the writing time."""
    repeating = [field.name for field in table.schema if str(field.type) not in ("float", "double")]
    return {"compression": "zstd", "use_dictionary": repeating}


def _warn_of(
    total: Applied, loaded: LoadedVersion, version: Version, wanted: Wanted, warn: Warnings
) -> None:
    label, encoder = version.manifest.label, version.manifest.encoder
    for message in total.doubts.messages(loaded.model.preprocessor.columns, label):
        warn(message)
    if total.n_exposed and (wanted.predict or encoder.uses_labels):
        warn(
            f"{total.n_exposed:,} of {total.doubts.n_rows:,} rows have the same features as rows "
            f"that {label} was trained on, so these values have seen their labels. To fit or "
            "judge a model on training rows, read them from the store"
            + (", which holds out-of-fold values." if encoder.cross_fitted else ".")
        )
