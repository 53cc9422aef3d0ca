"""One function for each command. Each returns the document that ``--json`` prints."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from latentab.cli.parser import SETTINGS, SWITCHES
from latentab.errors import InputError
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.home import find_home
from latentab.pipeline.results import summarise

Document = dict[str, Any]


def demo(options: Namespace) -> Document:
    from latentab.demo import SETTINGS as DEMO

    return _run(DEMO, options)


def run(options: Namespace) -> Document:
    is_config = Path(options.data).suffix.lower() in (".yaml", ".yml")
    return _run(options.data if is_config else {"data": options.data}, options)


def embed(options: Namespace) -> Document:
    return _apply(options, predict=False)


def predict(options: Namespace) -> Document:
    return _apply(options, predict=True)


def update(options: Namespace) -> Document:
    FeatureSet.existing(_home(options), options.reference)
    from latentab.pipeline import updating

    return updating.update(_home(options), options.reference, options.data, _overrides(options))


def versions(options: Namespace) -> Document:
    found = FeatureSet.existing(_home(options), options.reference)
    listed = [summarise(found, number) for number in found.numbers()]
    return {"name": options.reference, "current": found.current(), "versions": listed}


def show(options: Namespace) -> Document:
    feature_set, version = _find(options)
    manifest = version.manifest()
    return {**summarise(feature_set, manifest["version"]), "manifest": manifest}


def ui(options: Namespace) -> Document:
    from latentab.cli.servers import serve_ui

    return {"url": serve_ui(_home(options), options.port)}


def _run(settings: str | Document, options: Namespace) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config
    from latentab.pipeline.intake import check_request

    config, home = load_config(settings, _overrides(options)), _home(options)
    check_request(config, home)  # so that a typing slip does not wait for Prefect
    with prefect_running(home):
        from latentab.flows import build_features

        return build_features(config.model_dump(mode="json", exclude_defaults=True), str(home))


def _apply(options: Namespace, predict: bool) -> Document:
    _, version = _find(options)
    from latentab.pipeline.applying import apply_version

    out = Path(options.out).expanduser()
    return apply_version(version, options.data, out, _overrides(options), predict)


def _home(options: Namespace) -> Path:
    return find_home(getattr(options, "home", None))


def _find(options: Namespace) -> tuple[FeatureSet, VersionFolder]:
    match = re.fullmatch(r"([^@]*)(?:@(?:v?([0-9]{1,9})|current))?", options.reference)
    if not match:
        raise InputError(f"{options.reference!r} must be NAME or NAME@VERSION, as in bank@2.")
    feature_set = FeatureSet.existing(_home(options), match[1])
    return feature_set, feature_set.find(int(match[2]) if match[2] else None)


def _overrides(options: Namespace) -> Document:
    given = {key: getattr(options, key, None) for key in (*SETTINGS, *SWITCHES)}
    overrides: Document = {
        key: ",".join(value) if isinstance(value, list) else value
        for key, value in given.items()
        if value is not None
    }
    for pair in options.set:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in pretrain.epochs=20, but got {pair!r}.")
        overrides[key.strip()] = None if value == "null" else value
    return overrides
