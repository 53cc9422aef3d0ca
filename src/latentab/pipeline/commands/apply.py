"""``embed`` and ``predict``: a stored version applied to a file of new rows."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from pyarrow import parquet

from latentab.data.kinds import as_text
from latentab.data.limits import check_cells
from latentab.encoders.inputs import UNSEEN, Inputs
from latentab.errors import InputError, quoted
from latentab.feature_store.layout import Version
from latentab.names import SOURCE_SUFFIX
from latentab.pipeline.commands.as_of import rows_as_of
from latentab.pipeline.commands.out_file import check_out, writing_to
from latentab.pipeline.request import config_for, load_version, open_input, replaced_tables
from latentab.places import Place, absolute
from latentab.progress import progress_bar
from latentab.readers.source import blaming

log = logging.getLogger("latentab")


def apply_version(
    home: Path,
    version: Version,
    data: str,
    out: Place,
    overrides: Mapping[str, Any],
    predict: bool,
    at: str | None = None,
) -> dict[str, Any]:
    """Write one row for each input row, in order. ``out`` appears whole or not at all.

    With ``at``, the input lists entities, which are scored as of that time.
    """
    manifest, label = version.manifest, version.manifest.label
    config = config_for(manifest, data, overrides)
    if predict and not manifest.evaluation:
        raise InputError(f"{label} was made without a target, so it has nothing to predict.")
    check_out(out, home, config.inputs)
    version.check("encoder", "champion", "derived", "training_rows.npy")
    loaded = load_version(version, config)
    model, columns = loaded.model, loaded.model.preprocessor.columns
    used = set(columns.names)
    given = open_input(config, manifest.types)
    for note in given.notes:
        log.warning("%s", note)
    warn = partial(log.warning, "%s")
    if at is not None:
        version.check("data")
        given = rows_as_of(given, at, version, loaded.needs, warn)
    loaded.require_columns(given, label)
    if problem := loaded.derivation.missing_members(given):
        log.warning("%s", problem)
    with TemporaryDirectory() as scratch:
        paths = replaced_tables(config, overrides)
        loaded.derivation = loaded.derivation.reread(paths, Path(scratch), warn)
        derived = loaded.derive(given, warn)
    derived.check_logs(warn, "Give a newer log with --set derive.NAME.table=FILE, or run update.")
    source = derived.members
    # Where the store holds one row a group, every member gets its group's values.
    groups = derived.one_per_member(columns.names).read() if loaded.derivation.group else None
    predictor, unseen = loaded.champion if predict else None, _Unseen()
    training, n_seen, n_done, writer = np.load(version.training_hashes), 0, 0, None
    with (
        writing_to(out, home, config.inputs) as draft,
        progress_bar("Predicting" if predict else "Embedding") as advance,
    ):
        for batch in source.batches():
            inputs = batch if groups is None else groups.slice(n_done, len(batch))
            with blaming(source.label):
                check_cells([c for c in inputs if c.name in used], n_done)
                features = (predictor.feature_model if predictor else model).features(inputs)
                n_seen += int(np.isin(columns.hashes(inputs), training).sum())
            unseen.add(inputs, features.typed)
            # Predictions come with the row's key. Embeddings come with the whole row.
            if predictor and model.target:
                made = model.target.decode(predictor.predictions(features))
                kept = [
                    values.alias(values.name + SOURCE_SUFFIX * (values.name in made))
                    for values in batch
                    if values.name in (*config.key_columns, *config.stored_key)
                ]
            else:
                made = model.as_columns(features)
                kept = [values for values in batch if values.name not in made]
            table = pl.DataFrame([*kept, *made]).to_arrow()
            writer = writer or parquet.ParquetWriter(draft, table.schema, compression="zstd")
            writer.write_table(table)
            n_done += len(batch)
            advance(n_done / max(source.n_rows, 1))
        assert writer is not None
        writer.close()
    if unseen.n_rows:
        log.warning(
            "%s of %s rows have a category that %s does not know, such as %s. All such values of "
            "a column are treated alike.",
            f"{unseen.n_rows:,}",
            f"{n_done:,}",
            label,
            ", ".join(list(unseen.examples.values())[:3]),
        )
    if n_seen and (predict or manifest.encoder.uses_labels):
        log.warning(
            "%s of %s rows have the same features as rows that %s was trained on, so these values "
            "have seen their labels. To fit or judge a model on training rows, read them from "
            "the store%s.",
            f"{n_seen:,}",
            f"{n_done:,}",
            label,
            ", which holds out-of-fold values" if manifest.encoder.cross_fitted else "",
        )
    return {
        "name": manifest.name,
        "version": manifest.version,
        "path": absolute(out),
        "n_rows": n_done,
        "columns": made.columns,
        "training_rows": n_seen,
    }


@dataclass
class _Unseen:
    """Counts the rows with a category that the model does not know."""

    n_rows: int = 0
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, batch: pl.DataFrame, typed: Inputs) -> None:
        unseen = typed.codes == UNSEEN
        self.n_rows += int(unseen.any(axis=1).sum())
        for position in np.flatnonzero(unseen.any(axis=0)):
            name = typed.category_names[position]
            value = as_text(batch.get_column(name).slice(int(unseen[:, position].argmax()), 1))
            self.examples.setdefault(name, f"{quoted(value)} in {name!r}")
