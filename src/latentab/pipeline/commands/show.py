"""``show``: where a version comes from, and how it differs from another."""

from collections.abc import Iterator, Mapping
from typing import Any

from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.manifest import Manifest
from latentab.pipeline.summary import summarise

_MAX_LINEAGE = 50


def show_version(feature_set: FeatureSet, version: Version, against: int | None) -> dict[str, Any]:
    """By default it is compared with the version that it was made from, or else the one before."""
    manifest, earlier = version.manifest, [n for n in feature_set.numbers() if n < version.number]
    if against is None and earlier:
        against = manifest.parent_version if manifest.parent_version in earlier else earlier[-1]
    return {
        **summarise(feature_set, version),
        "lineage": _ancestors(feature_set, version.number),
        "differences": None if against is None else _compare(feature_set.find(against), version),
        "data_files": version.locations(),
        "manifest": manifest.as_json(),
    }


def _ancestors(feature_set: FeatureSet, number: int | None) -> list[dict[str, Any]]:
    """List the version and those that it builds on, latest first, as far as they still exist."""
    found, numbers = list[dict[str, Any]](), {*feature_set.numbers()}
    while number is not None and number in numbers and len(found) < _MAX_LINEAGE:
        manifest = feature_set.version(number).manifest
        found.append(
            manifest.model_dump(include={"version", "made_by", "created_at"})
            | manifest.data.model_dump(include={"location", "added", "changed"})
        )
        number = manifest.parent_version
    last = {"version": number, "made_by": "earlier" if number in numbers else "removed"}
    return [*found, last] if number else found


def _compare(old: Version, new: Version) -> dict[str, Any]:
    """Give each value that has changed as ``[old, new]``."""
    before, after = old.manifest, new.manifest
    return {
        "against": before.version,
        "same_space": before.space == after.space,
        "rows": _rows(old, new) if before.split.key == after.split.key else None,
        "settings": _changed(before.config, after.config),
        "schema": _changed(before.types, after.types),
        "results": _changed(_results(before), _results(after)),
    }


def _rows(old: Version, new: Version) -> dict[str, int]:
    import polars as pl

    from latentab.feature_store.scanning import scan_in_place

    before, after = (scan_in_place(v).select("_key", "_copy", "_written_at") for v in (old, new))
    both = before.join(after, on=["_key", "_copy"], how="full")
    was, now = pl.col("_written_at"), pl.col("_written_at_right")
    counts = both.select(
        added=was.null_count(), removed=now.null_count(), changed=(was != now).sum()
    )
    with old.explaining_damage(), new.explaining_damage():
        return counts.collect().row(0, named=True)


def _results(manifest: Manifest) -> dict[str, Any]:
    if not (evaluation := manifest.evaluation):
        return {}
    return {
        "champion": evaluation.champion.title,
        f"test {evaluation.metric}": evaluation.champion.test,
        "lift": evaluation.lift.value,
        "verdict": evaluation.verdict,
    }


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, list[Any]]:
    old, new = dict(_flat(before)), dict(_flat(after))
    return {k: [old.get(k), new.get(k)] for k in {**old, **new} if old.get(k) != new.get(k)}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
