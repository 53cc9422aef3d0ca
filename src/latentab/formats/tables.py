"""The migrations that read tables, for files that an older format lacks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.data.kinds import as_text
from latentab.data.spelling import normalised
from latentab.formats import read
from latentab.formats.migrations import Document


def learned_keys(version: Any) -> np.ndarray:
    """Format 1 did not record them, so assume that every label was there at training."""
    if version.learned_keys.exists():
        return np.load(version.learned_keys)
    rows, split = pl.scan_parquet(version.parts, glob=False), pl.col("_split")
    refitted, target = version.manifest.encoder.refitted, version.manifest.settings.target
    used = split != "new" if refitted else split.is_in(["train", "validation"])
    labelled = pl.nth(rows.collect_schema().names().index(target)).is_not_null()
    return rows.filter(used & labelled).select("_key").collect().to_series().to_numpy()


def pinned_inputs(description: Path, derivation: Path) -> list[Document]:
    """Return the records of a version's pinned inputs, which up to format 3 its derivation held."""
    if description.exists():
        return read("inputs", description)["inputs"]
    stored = json.loads(derivation.read_bytes()) if derivation.exists() else {}
    return list(_held_tables(stored, derivation.parent)) if "references" in stored else []


def _held_tables(stored: Document, folder: Path) -> Iterator[Document]:
    for position in stored["references"]:
        step, path = stored["steps"][position], folder / f"step-{position}.parquet"
        if step["kind"] == "join":
            yield _side_table(step, path)
        elif step["kind"] == "flag":
            events = _scan(path).select(key="entity", at=pl.col("at").cast(pl.Float64)).collect()
            keys = list(filter(None, [step["by"]]))
            yield _from_rows(f"flag {step['column']}", keys, step["date"], path, events)
    if (path := folder / "group_sizes.parquet").exists():
        sizes = _scan(path).collect()
        counts = pl.DataFrame({"key": sizes.to_series(0), ".rows": sizes.to_series(1)})
        yield _from_rows("group sizes", sizes.columns[:1], None, path, counts)
    for position, history in enumerate(stored.get("histories", ())):
        yield _log(history, sorted((folder / f"history-{position}").iterdir()))


def _from_rows(name: str, keys: list[str], time: str | None, path: Path, rows: Any) -> Document:
    described = {"role": "rows", "name": name, "key": keys, "row_keys": keys, "time": time}
    return {"input": described, "segments": [_segment(path, rows)]}


def _side_table(step: Document, path: Path) -> Document:
    table, keys = _scan(path).collect(), step["side_key"] or step["key"]
    parts = [table[f"key_{i}"] for i in range(len(keys))]
    key = (
        pl.concat_str([pl.lit(as_text(v)) for v in parts], separator="\x1f") if keys else pl.lit("")
    )
    values = {f".{name}": f"value_{i}" for i, name in enumerate(step["columns"])}
    rows = table.with_columns(key=key).select("key", **values)
    if step["as_of"]:
        rows = rows.with_columns(at=table["at"].cast(pl.Float64))
        rows = rows.with_columns(id=pl.concat_str("key", "at", separator="\x1f"))
    described = {
        **{name: step[name] for name in ("name", "table", "columns")},
        **{"role": "side table", "key": keys, "row_keys": step["key"], "time": step["as_of"]},
        "date_keys": [n for n, v in zip(keys, parts, strict=True) if v.dtype == pl.Datetime],
    }
    return {"input": described, "segments": [_segment(path, rows)]}


def _log(history: Document, paths: list[Path]) -> Document:
    """Its events have passed the step's filter, and have the columns of its lookups."""
    definition, extent = history["definition"], history["extent"]
    step, segments = definition["settings"], []
    renames = {f"value_{i}": f".{name}" for i, name in enumerate(definition["inputs"])}
    for path in paths:
        segments.append({**_segment(path, None), "renames": renames})
        segments[-1]["screened"] = bool(step.get("filter") or step.get("lookups"))
        if not definition.get("folds"):  # format 2 kept the space around a key
            keys = _scan(path).select("key").collect().to_series()
            if not (own := normalised(keys.str.replace_all(r"\s*\x1f\s*", "\x1f"))).equals(keys):
                segments[-1]["data"] = _scan(path).collect().with_columns(key=own)
    described = {"role": "log", "name": step["name"], "table": step.get("table")}
    described |= {"key": step.get("side_key") or step["key"], "row_keys": step["key"]}
    described |= {"time": step.get("time"), "numeric_time": definition["numeric_time"]}
    if not described["table"]:
        described |= {"role": "rows", "name": definition["prefix"], "time": definition["row_time"]}
        described |= {"row_id": definition["row_id"]}
    extent = {name: extent[name] for name in ("first", "last", "pause")}
    return {"input": described, "segments": segments, "extent": extent}


def _segment(path: Path, rows: pl.DataFrame | None) -> Document:
    file = path.as_posix()[path.as_posix().rindex("/derived/") + 1 :]
    return {"file": file, "n_rows": _scan(path).select(pl.len()).collect().item(), "data": rows}


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False)
