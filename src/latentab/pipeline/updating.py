"""``update``: new and changed rows, embedded with the frozen encoder, as a new version."""

import os
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab import __version__
from latentab.data.keys import row_hashes, with_copies
from latentab.data.kinds import as_text, kind_of
from latentab.data.source import blaming, open_source
from latentab.data.target import Target
from latentab.encoders.devices import choose_device
from latentab.errors import InputError, quoted
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.feature_store.publishing import publish
from latentab.features.model import FeatureModel
from latentab.pipeline.applying import config_for
from latentab.pipeline.deriving import collapse, stored_derivation
from latentab.pipeline.embedding import next_part, stored_rows
from latentab.pipeline.intake import open_input, take_snapshot, validate_snapshot
from latentab.pipeline.job import Job, open_job
from latentab.pipeline.ledger import KEY
from latentab.pipeline.results import summarise


def update(home: Path, name: str, data: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Publish nothing if every row is in the store already."""
    feature_set = FeatureSet.existing(home, name)
    base = feature_set.find(None)
    manifest = base.manifest()
    config, number = config_for(manifest, data, overrides), manifest["version"]
    model = FeatureModel.load(base.encoder, str(choose_device(config.device)))
    stored_schema = pl.scan_parquet(base.parts[0], glob=False).collect_schema()
    derivation = stored_derivation(base, config, overrides)
    schema = {
        column: stored_schema[column]
        for column in (*manifest["columns"]["source"], *derivation.columns)
    }
    source = open_input(config, manifest["schema"])
    for column in (*derivation.needed_for(model.preparation.columns.types), *config.key_columns):
        source.require(column, f"which {name!r} needs")
    if extra := [column for column in source.schema if column not in schema]:
        raise InputError(
            f"{data}: {name!r} has no place for {quoted(extra)}. Drop them, or use run."
        )
    with open_job(config, home) as job:
        take_snapshot(job, source)
        validate_snapshot(job, training=False)
        with blaming(source.label):
            if problem := derivation.missing_members(job.given()):
                raise InputError(f"{problem} If members have really gone, use run.")
            derivation, columns = derivation.replay(job.given(), job.warn)
            table = job.given().beside(columns)
            rows = collapse(job, derivation, table) if derivation.group else table.read()
            given = pl.DataFrame([_cast(values, schema[values.name]) for values in rows])
            _check_labels(job, model.target, given)
            n_added, n_changed = _stage(job, base, model, given, schema, derivation.columns)
        if n_added or n_changed:
            derivation.save(job.staged.derived)
            for path in (base.encoder, base.champion, base.lookups):
                if path.exists():
                    shutil.copytree(path, job.staged.path / path.name, copy_function=_share)
            _share(base.training_hashes, job.staged.training_hashes)
            counts = manifest["split"]["rows"]
            details = {
                **{
                    k: v
                    for k, v in manifest.items()
                    if k not in ("version", "created_at", "format_version")
                },
                "made_by": "update",
                "latentab_version": __version__,
                "parent_version": number,
                "n_rows": manifest["n_rows"] + n_added,
                "data": {**job.read("data"), "added": n_added, "changed": n_changed},
                "validation": job.read("validation"),
                "derivation": derivation.describe() if derivation else None,
                "split": {
                    **manifest["split"],
                    "rows": {**counts, "new": counts.get("new", 0) + n_added},
                },
                "warnings": job.read("warnings", []),
            }
            number = publish(feature_set, job.staged, details, replaces=number)
    return {**summarise(feature_set, number), "added": n_added, "changed": n_changed}


def _check_labels(job: Job, target: Target | None, given: pl.DataFrame) -> None:
    if target and target.classes and target.column in given:
        labels = given.get_column(target.column)
        unknown = as_text(labels).filter(np.isnan(target.encode(labels))).drop_nulls()
        if len(unknown):
            examples = quoted(unknown.unique(maintain_order=True))
            job.warn(
                f"column {target.column!r} has a new class in {len(unknown):,} rows: {examples}."
            )


def _stage(
    job: Job,
    base: VersionFolder,
    model: FeatureModel,
    given: pl.DataFrame,
    schema: dict[str, pl.DataType],
    derived: Sequence[str],
) -> tuple[int, int]:
    """Write the new version's data, and count the rows added and changed.

    Rows are matched on the key, or without one on all the columns that were given. A changed row
    keeps its split and fold, so a training row is embedded by the member that never saw its label.
    """
    key, now = job.config.stored_key, datetime.now(UTC)
    identity = key or [name for name in given.columns if name not in derived]
    unlabelled = [name for name in identity if name != job.config.target]
    ledger = _stored_ledger(base.parts, identity, given.columns, unlabelled)
    incoming = _matching(row_hashes(given, identity), row_hashes(given)).with_row_index("row")
    matched = incoming.join(
        ledger, on=["match", "nth"], how="left", maintain_order="left", suffix="_stored"
    )
    added = matched.filter(pl.col("part").is_null())
    changed = matched.filter(pl.col("content") != pl.col("content_stored"))

    for position, part in enumerate(base.parts):
        here = changed.filter(pl.col("part") == position)
        if here.is_empty():
            _share(part, next_part(job))
            continue
        old = pl.read_parquet(part, glob=False)
        before, after = old[here["place"]], given[here["row"]]
        # A column that the update leaves out, such as the target, keeps its stored values.
        rows = pl.DataFrame(
            [(after if name in after else before).get_column(name) for name in schema]
        )
        fresh = stored_rows(model, rows, before.select(*KEY, "_split", "_fold"), now)
        order = np.arange(len(old))
        order[here["place"].to_numpy()] = len(old) + np.arange(len(here))
        pl.concat([old, fresh])[order].write_parquet(next_part(job))

    if len(added):
        rows = pl.concat([pl.DataFrame(schema=schema), given[added["row"]]], how="diagonal")
        hashes = row_hashes(rows, key or [name for name in schema if name not in derived])
        keys = with_copies(np.concatenate([ledger["_key"].to_numpy().view(np.uint64), hashes]))
        # Without a key, a training row with another label is a new row; its fold still applies.
        fitted = ledger.drop_nulls("_fold").unique("twin", keep="first", maintain_order=True)
        twins = pl.DataFrame({"twin": row_hashes(rows, unlabelled)})
        folds = twins.join(fitted, on="twin", how="left", maintain_order="left")["_fold"]
        entries = keys.tail(len(rows)).with_columns(_split=pl.lit("new"), _fold=folds)
        stored_rows(model, rows, entries, now).write_parquet(next_part(job))
    return len(added), len(changed)


def _stored_ledger(
    parts: Sequence[Path], identity: list[str], compared: list[str], unlabelled: list[str]
) -> pl.DataFrame:
    """For each stored row: what it is matched on, its content, its fold and where it is."""
    places, matches, contents = [], [], []
    for position, part in enumerate(parts):
        rows = open_source(part).read([*compared, "_key", "_fold"])
        matches.append(row_hashes(rows, identity))
        contents.append(row_hashes(rows, compared))
        places.append(
            rows.select(
                "_key",
                "_fold",
                twin=pl.Series(row_hashes(rows, unlabelled)),
                part=position,
                place=pl.int_range(pl.len()),
            )
        )
    return _matching(np.concatenate(matches), np.concatenate(contents)).hstack(pl.concat(places))


def _matching(identities: np.ndarray, contents: np.ndarray) -> pl.DataFrame:
    keys = with_copies(identities).rename({"_key": "match", "_copy": "nth"})
    return keys.with_columns(content=contents)


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """To the stored type, unless that would alter a value."""
    if values.dtype == dtype:
        return values
    if values.dtype.is_float():
        values = values.fill_nan(None)
    try:
        cast = (as_text(values) if kind_of(dtype) == "text" else values).cast(dtype, strict=False)
        altered = cast.is_null() & values.is_not_null()
        if "text" not in (kind_of(dtype), kind_of(values.dtype)) and not dtype.is_float():
            altered = row_hashes(cast.to_frame()) != row_hashes(values.to_frame())
    except pl.exceptions.PolarsError:
        altered = values.is_not_null()
    if len(bad := values.filter(altered)):
        raise InputError(
            f"column {values.name!r} is stored as {dtype}, which cannot hold {len(bad):,} of the "
            f"new values, such as {quoted(bad.head(3).to_list())}. Use run to store a new type."
        )
    return cast


def _share(published: str | Path, staged: str | Path) -> None:
    """A hard link, or a copy where the file system has none."""
    try:
        os.link(published, staged)
    except OSError:
        shutil.copyfile(published, staged)
