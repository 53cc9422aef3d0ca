"""One function for each command. Each returns the document that ``--json`` prints."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from latentab.cli.parser import SETTINGS, SWITCHES
from latentab.errors import InputError
from latentab.feature_store.layout import FeatureSet, find_version
from latentab.home import find_home
from latentab.pipeline.results import summarise

Document = dict[str, Any]


def demo(options: Namespace) -> Document:
    from latentab.demo import SETTINGS as DEMO

    return _run(DEMO, options)


def run(options: Namespace) -> Document:
    return _run(_given_settings(options), options)


def sweep(options: Namespace) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config, parse_list
    from latentab.pipeline.sweeping import plan

    config, home, vary = (
        load_config(_given_settings(options), _overrides(options)),
        _home(options),
        {},
    )
    for pair in options.vary:
        key, equals, values = pair.partition("=")
        if not equals or key.strip() in vary:
            raise InputError(
                f"--vary takes KEY=A,B once for each key, as in seed=0,1, but got {pair!r}."
            )
        vary[key.strip()] = parse_list(values)
    plan(config, vary, home)  # so that a typing slip does not wait for Prefect
    with prefect_running(home):
        from latentab.flows import sweep_settings

        return sweep_settings(
            config.model_dump(mode="json", exclude_defaults=True), vary, str(home)
        )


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
    feature_set, version = find_version(_home(options), options.reference)
    manifest = version.manifest()
    return {**summarise(feature_set, manifest["version"]), "manifest": manifest}


def neighbours(options: Namespace) -> Document:
    _, version = find_version(_home(options), options.reference)
    from latentab.pipeline import lookups

    return lookups.neighbours(version, options.column, options.value, options.top)


def ui(options: Namespace) -> Document:
    from latentab.cli.servers import serve_ui

    return {"url": serve_ui(_home(options), options.port)}


def _given_settings(options: Namespace) -> str | Document:
    is_config = Path(options.data).suffix.lower() in (".yaml", ".yml")
    return options.data if is_config else {"data": options.data}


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
    _, version = find_version(_home(options), options.reference)
    from latentab.pipeline.applying import apply_version

    out = Path(options.out).expanduser()
    return apply_version(version, options.data, out, _overrides(options), predict)


def _home(options: Namespace) -> Path:
    return find_home(getattr(options, "home", None))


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
