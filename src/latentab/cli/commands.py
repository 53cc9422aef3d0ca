"""One function for each command. Each returns the document that ``--json`` prints."""

import logging
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from latentab.base.errors import InputError
from latentab.cli.importing import importing
from latentab.cli.parser import LISTED_VERSIONS, SETTINGS, SWITCHES
from latentab.feature_store.layout import FeatureSet, find_version
from latentab.pipeline.summary import list_versions, summarise
from latentab.places.database import is_database
from latentab.places.home import find_home

Document = dict[str, Any]


def demo(options: Namespace) -> Document:
    from latentab.demo import DEMOS

    return _run(DEMOS[options.example], options)


def inspect(options: Namespace) -> Document:
    from latentab.config import load_config
    from latentab.databases.exports import one_snapshot
    from latentab.pipeline.commands.inspect import inspect_table

    config = load_config(_given_settings(options), _overrides(options), options.events)
    if options.out and "://" in options.out.removeprefix("file://"):
        raise InputError(f"--out {options.out}: a config is written to a local file.")
    out = Path(options.out).expanduser() if options.out else None
    with one_snapshot(config.places):
        return inspect_table(config, _home(options), out)


def run(options: Namespace) -> Document:
    return _run(_given_settings(options), options)


def retrain(options: Namespace) -> Document:
    return _run(_given_settings(options), options, retraining=True)


def score(options: Namespace) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config

    config, home = load_config(options.config), _home(options)
    with importing():
        from latentab.pipeline.commands.score import check_scoring
    check_scoring(config, home)  # so that a typing slip does not wait for Prefect
    with prefect_running(home):
        from latentab.flows import score_entities

        return score_entities(str(Path(options.config).absolute()), str(home), options.at)


def feast(options: Namespace) -> Document:
    from latentab.pipeline.commands.feast import write_repository

    return write_repository(_home(options), options.reference, options.out)


def serve(options: Namespace) -> Document:
    from latentab.cli.scheduling import serve_schedules

    return serve_schedules(options, _home(options))


def sweep(options: Namespace) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config
    from latentab.config.loading import parse_list
    from latentab.pipeline.steps.sweep import plan_sweep

    config, home, vary = (
        load_config(_given_settings(options), _overrides(options), options.events),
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
    plan_sweep(config, vary, home)  # so that a typing slip does not wait for Prefect
    with prefect_running(home):
        from latentab.flows import sweep_settings

        return sweep_settings(
            config.model_dump(mode="json", exclude_defaults=True), vary, str(home)
        )


def backtest(options: Namespace) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config

    config = load_config(_given_settings(options), _overrides(options), options.events)
    with importing():
        from latentab.pipeline.steps.backtest import check_backtest

        check_backtest(config, options.periods, home := _home(options))  # before Prefect starts
    with prefect_running(home):
        from latentab.flows import backtest_features

        settings = config.model_dump(mode="json", exclude_defaults=True)
        return backtest_features(settings, options.periods, str(home))


def embed(options: Namespace) -> Document:
    return _apply(options, predict=False)


def predict(options: Namespace) -> Document:
    return _apply(options, predict=True)


def update(options: Namespace) -> Document:
    """With a Prefect server configured this is a flow run. Without one, it starts none."""
    from latentab.cli.servers import configured_api_url, flush_prefect

    home, name, overrides = _home(options), options.reference, _overrides(options)
    FeatureSet.existing(home, name)
    as_flow = configured_api_url() is not None and _prefect_answers(home)
    with importing():
        from latentab.pipeline.update import order

        if as_flow:
            from latentab.flows.refresh import update_features
    if not as_flow:
        return order.update(home, name, options.data, overrides)
    try:
        return update_features(name, options.data, str(home), overrides)
    finally:
        flush_prefect()


def delete(options: Namespace) -> Document:
    FeatureSet.existing(home := _home(options), name := options.reference)
    with importing():
        from latentab.pipeline.commands.delete import delete as delete_entities

    return delete_entities(
        home, name, options.data, _overrides(options), options.purge, options.undo
    )


def versions(options: Namespace) -> Document:
    if options.last is not None and options.last < 1:
        raise InputError(f"--last must be at least 1, got {options.last}.")
    last = options.last or (None if options.all else LISTED_VERSIONS)
    return list_versions(FeatureSet.existing(_home(options), options.reference), last)


def show(options: Namespace) -> Document:
    from latentab.pipeline.commands.show import show_version

    return show_version(*find_version(_home(options), options.reference), options.against)


def report(options: Namespace) -> Document:
    import webbrowser

    from latentab.pipeline.steps.announce import write_report

    feature_set, version = find_version(_home(options), options.reference)
    path = write_report(feature_set, version)
    if _opens_a_browser(options):
        webbrowser.open(path.as_uri())
    return {"name": feature_set.name, "version": version.number, "path": str(path)}


def promote(options: Namespace) -> Document:
    name, at, _ = options.reference.partition("@")
    feature_set = FeatureSet.existing(home := _home(options), name)
    number = find_version(home, options.reference)[1].number if at else feature_set.numbers()[-1]
    takes_encoder = options.catch_up or number == feature_set.current()
    if takes_encoder and not at and (latest := feature_set.latest_encoder(feature_set.numbers())):
        is_other = latest.version != feature_set.find(number).manifest.encoder_version
        number = latest.version if options.catch_up or is_other else number
    with importing():
        from latentab.pipeline.commands.promote import promote as make_current

    return make_current(home, feature_set, number, options.catch_up)


def rollback(options: Namespace) -> Document:
    feature_set = FeatureSet.existing(home := _home(options), options.reference)
    with importing():
        from latentab.pipeline.commands.promote import promote as make_current

    return make_current(home, feature_set, None, options.earlier_encoder or options.catch_up)


def move(options: Namespace) -> Document:
    with importing():
        from latentab.pipeline.commands.move import move as move_to_bucket
    return move_to_bucket(_home(options), options.reference, options.url)


def pin(options: Namespace) -> Document:
    from latentab.feature_store import state

    feature_set, version = find_version(_home(options), options.reference)
    state.pin(feature_set, version.number, not options.remove)
    return summarise(feature_set, version)


def verify(options: Namespace) -> Document:
    from latentab.pipeline.commands.verify import verify as verify_files

    return verify_files(_home(options), options.reference, options.repair)


def gc(options: Namespace) -> Document:
    from latentab.feature_store.upkeep import collect_garbage
    from latentab.pipeline.state.scratch import clear_abandoned

    feature_set = FeatureSet.existing(_home(options), options.reference)
    if options.mlflow and not options.dry_run:
        from latentab.pipeline.steps.retain import remove_with_artifacts

        result = remove_with_artifacts(_home(options), feature_set, options.keep)
    else:
        result = collect_garbage(feature_set, options.keep, options.dry_run)
    if not options.dry_run:
        clear_abandoned(_home(options), options.reference)
    return {"name": options.reference, **result}


def join(options: Namespace) -> Document:
    _, version = find_version(_home(options), options.reference)
    from latentab.config.fields import split_commas
    from latentab.pipeline.commands.join import join_file

    return join_file(
        _home(options),
        version,
        options.data,
        options.out,
        _overrides(options),
        options.on,
        options.at,
        columns=split_commas(options.columns),
        max_age=options.max_age,
        as_known=options.as_known,
    )


def explain(options: Namespace) -> Document:
    _, version = find_version(_home(options), options.reference)
    with importing():
        from latentab.config.fields import split_commas
        from latentab.pipeline.commands.explain import explain_version

    return explain_version(version, split_commas(",".join(options.slices)))


def similar(options: Namespace) -> Document:
    _, version = find_version(_home(options), options.reference)
    from latentab.pipeline.commands.similar import similar_rows

    return similar_rows(version, options.value, options.top, options.at)


def neighbours(options: Namespace) -> Document:
    _, version = find_version(_home(options), options.reference)
    from latentab.pipeline.commands.neighbours import neighbours

    return neighbours(version, options.column, options.value, options.top)


def ui(options: Namespace) -> Document:
    from latentab.cli.servers import serve_ui

    return {"url": serve_ui(_home(options), options.port, _opens_a_browser(options))}


def _opens_a_browser(options: Namespace) -> bool:
    return sys.stderr.isatty() and not options.no_open and not hasattr(options, "json")


def _prefect_answers(home: Path) -> bool:
    from latentab.cli.servers import configure_prefect

    try:
        configure_prefect(home)
    except ConnectionError as error:
        logging.getLogger("latentab").warning("%s This update goes ahead without it.", error)
        return False
    return True


def _given_settings(options: Namespace) -> str | Document:
    is_config = options.data.lower().endswith((".yaml", ".yml")) and not is_database(options.data)
    return options.data if is_config else {"data": options.data}


def _run(settings: str | Document, options: Namespace, retraining: bool = False) -> Document:
    from latentab.cli.servers import prefect_running
    from latentab.config import load_config
    from latentab.databases.exports import one_snapshot
    from latentab.runtime.budget import allowing
    from latentab.tracking.backend import check_reachable

    config, home = load_config(settings, _overrides(options), options.events), _home(options)

    with allowing(config.total_time_budget), one_snapshot(config.places), ExitStack() as stack:
        # So that a typing slip does not wait for Prefect.
        with importing():
            from latentab.pipeline.request import check_models, check_table, open_input

            is_partial = retraining and not config.label
            _, target = (open_input(config), None) if is_partial else check_table(config, home)
        check_reachable(home)
        stack.enter_context(prefect_running(home, lambda: check_models(config, home, target)))
        from latentab.flows import build_features, retrain_features

        chosen = retrain_features if retraining else build_features
        return chosen(config.model_dump(mode="json", exclude_defaults=True), str(home))


def _apply(options: Namespace, predict: bool) -> Document:
    _, version = find_version(home := _home(options), options.reference)
    with importing():
        from latentab.pipeline.commands.apply import apply_version
        from latentab.pipeline.commands.wanted import Wanted
        from latentab.pipeline.state.cluster import spreading

    wanted = Wanted(True, options.reasons, options.interval) if predict else Wanted()
    overrides = _overrides(options)
    with spreading(overrides.pop("dask", None), home, version.feature_set.name):
        given = options.data, options.out, overrides, wanted, options.at
        return apply_version(home, version, *given)


def _home(options: Namespace) -> Path:
    return find_home(getattr(options, "home", None))


def _overrides(options: Namespace) -> Document:
    given = {key: getattr(options, key, None) for key in (*SETTINGS, *SWITCHES, "append")}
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
