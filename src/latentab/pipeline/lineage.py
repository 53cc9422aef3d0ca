"""Where a version comes from, and how it differs from another."""

from collections.abc import Iterator, Mapping
from typing import Any

from latentab.feature_store.layout import FeatureSet, Manifest, VersionFolder


def ancestors(feature_set: FeatureSet, number: int) -> list[dict[str, Any]]:
    """The version and those that it builds on, latest first. The last may have been removed."""
    found, numbers = [], feature_set.numbers()
    while number in numbers:
        manifest = feature_set.folder(number).manifest()
        data = {key: manifest["data"].get(key) for key in ("location", "added", "changed")}
        found.append({key: manifest[key] for key in ("version", "made_by", "created_at")} | data)
        number = manifest["parent_version"]
    return found + ([{"version": number, "made_by": "removed"}] if number else [])


def differences(old: VersionFolder, new: VersionFolder) -> dict[str, Any]:
    """Each changed value as ``[old, new]``."""
    before, after = old.manifest(), new.manifest()
    return {
        "against": before["version"],
        "same_space": before["space"] == after["space"],
        "rows": _rows(old, new) if before["split"]["key"] == after["split"]["key"] else None,
        "settings": _changed(before["config"], after["config"]),
        "schema": _changed(before["schema"], after["schema"]),
        "results": _changed(_results(before), _results(after)),
    }


def _rows(old: VersionFolder, new: VersionFolder) -> dict[str, int]:
    import polars as pl

    from latentab.feature_store.scanning import scan

    before, after = (scan(v.parts).select("_key", "_copy", "_written_at") for v in (old, new))
    both = before.join(after, on=["_key", "_copy"], how="full")
    was, now = pl.col("_written_at"), pl.col("_written_at_right")
    counts = both.select(
        added=was.null_count(), removed=now.null_count(), changed=(was != now).sum()
    )
    return counts.collect().row(0, named=True)


def _results(manifest: Manifest) -> dict[str, Any]:
    if not (evaluation := manifest["evaluation"]):
        return {}
    champion = evaluation["champion"]
    return {
        "champion": "{model} on {features}".format(**champion),
        f"test {evaluation['metric']}": champion["test"],
        "lift": evaluation["lift"]["value"],
        "verdict": evaluation["verdict"],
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
