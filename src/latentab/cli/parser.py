"""The argument parser: every command, its options and their help text."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from latentab import __version__
from latentab.base.errors import InputError
from latentab.demo import DEMOS
from latentab.encoders import ENCODERS
from latentab.models import FINE_TUNED, MODELS

# The options of `run` that set the config key of the same name, as (metavar, help).
SETTINGS = {
    "name": ("NAME", "the feature set's name (default: the file's name without its extension)"),
    "target": ("COL", "the column to predict; without one, training is self-supervised"),
    "label": (
        "SQL",
        "ask a question of an event log: an aggregate of an entity's events in the next --horizon, "
        'such as "count(*) = 0"',
    ),
    "horizon": ("SPAN", "how far ahead the label looks, such as 28d"),
    "every": ("SPAN", "the step between a question's dates (default: the horizon)"),
    "active": (
        "SPAN",
        "ask about the entities with an event this long before a date (default: 6 horizons)",
    ),
    "task": ("TASK", "binary, multiclass or regression (default: inferred)"),
    "positive": (
        "LABEL",
        "of two classes, the one to find (default: 1, true or yes, or else the rarer one)",
    ),
    "id": ("COL", "the column that identifies an entity, such as a customer"),
    "time": ("COL", "the time of each row; models are then tested on the latest rows"),
    "group": ("COL", "keep rows with the same value in this column in the same split"),
    "weight": ("COL", "the column of sample weights"),
    "ignore": ("A,B", "columns not to use as features"),
    "categorical": ("A,B", "columns to treat as categorical, whatever their type"),
    "encoder": ("NAME", f"{', '.join(ENCODERS)} (default: auto)"),
    "warm_start": (
        "A,B",
        "versions (NAME[@VERSION]) or lookup files whose vectors initialise the entity encoder",
    ),
    "models": (
        "A,B",
        f"{', '.join([*MODELS, FINE_TUNED])} (default: lightgbm, and xgboost if it is installed)",
    ),
    "metric": (
        "NAME",
        "auroc, average_precision, accuracy, macro_f1, log_loss, rmse, mae, mape or rmspe "
        "(default: by task)",
    ),
    "threshold": (
        "P",
        "for two classes: predict the positive one from this probability up, or choose one for f1, "
        "macro_f1, accuracy or balanced_accuracy",
    ),
    "slices": ("A,B", "columns by which the report must break the metric down"),
    "seed": ("N", "the random seed (default: 0)"),
    "device": ("DEVICE", "auto, cpu or cuda (default: auto)"),
    "time_budget": ("SECONDS", "the longest time to spend training the encoder"),
    "total_time_budget": ("SECONDS", "the longest time to spend on the whole run"),
    "memory_budget": (
        "SIZE",
        "the memory for training rows, such as 8GB; a larger table is sampled (default: half of "
        "the machine's)",
    ),
    "dask": ("ADDRESS", "spread the work over this Dask scheduler's workers, or 'local'"),
}
SWITCHES = {
    "require_lift": "make the new version current only if its learned columns clearly help",
    "force": "train even if the data and settings have not changed since the last run",
    "refit": "after evaluating on the test rows, train again on all labelled rows",
}
_DATA = (
    "a Parquet, CSV, JSON, Feather or Excel file, a folder or glob of them, or a Delta table; a "
    "path or an s3:// URL; or a table, such as postgresql://USER@HOST/DB#TABLE"
)
_OUT = "the Parquet or CSV file to write, or a table, such as sqlite:///PATH#TABLE"
_APPEND = "without --id: the rows are all new, so keep those that equal a stored row"
LISTED_VERSIONS = 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="latentab",
        description="Make history and embedding columns for a table or an event log, publish them "
        "as versioned Parquet, and measure whether they help LightGBM and XGBoost.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"latentab {__version__}")
    _add_common(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        _add_common(added)
        return added

    demo = command("demo", "run the whole pipeline on a sample of public data")
    which = (
        "churn, a question about a log; departures, a table with a log; or flights, one flat table "
        "(the default)"
    )
    demo.add_argument(
        "example", nargs="?", choices=DEMOS, default="flights", metavar="EXAMPLE", help=which
    )
    _add_settings(demo)
    inspect = command("inspect", "show how each column will be treated, and write a config to edit")
    out = "the YAML file to write; never overwritten (default: NAME.yaml)"
    inspect.add_argument("--out", metavar="CONFIG", help=out)
    run = command("run", "learn embedding columns, measure whether they help, and publish them")
    sweep = command("sweep", "compare several values of a setting, without publishing")
    varied = "a setting and its values, such as seed=0,1,2; repeat the option for a grid"
    sweep.add_argument("--vary", action="append", required=True, metavar="KEY=A,B", help=varied)
    retrain = command("retrain", "train again on the current version's rows together with new ones")
    backtest = command("backtest", "train afresh at successive dates, and score each next period")
    periods = "how many periods to score (default: 5, or as many as there is room for)"
    backtest.add_argument("--periods", type=int, metavar="N", help=periods)
    for training in (inspect, run, retrain, sweep, backtest):
        training.add_argument("data", metavar="DATA", help=f"{_DATA}; or a YAML config")
        _add_settings(training)
    retrain.add_argument("--append", action="store_const", const=True, help=_APPEND)
    for name, summary in (
        ("embed", "add a version's learned columns to new rows, and write them to a file"),
        ("predict", "predict the target for new rows with a version's best model"),
        ("update", "add new and changed rows to the store, without retraining"),
    ):
        applying = command(name, summary)
        applying.add_argument("reference", metavar="NAME" if name == "update" else "NAME[@VERSION]")
        if name == "update":
            applying.add_argument("data", metavar="DATA", help=f"{_DATA}; for a question, its log")
            applying.add_argument("--append", action="store_const", const=True, help=_APPEND)
        else:
            rows = f"{_DATA}; for a question, leave it out to score every active entity"
            applying.add_argument("data", nargs="?", metavar="DATA", help=rows)
            applying.add_argument("--out", required=True, metavar="FILE", help=_OUT)
            at = "score the entities as of this time, such as 2025-01-31 or now"
            applying.add_argument("--at", metavar="TIME", help=at)
            applying.add_argument("--dask", metavar="ADDRESS", help=SETTINGS["dask"][1])
        if name == "predict":
            reasons = "add each row's N strongest source columns, with their signed effects"
            applying.add_argument("--reasons", type=int, metavar="N", help=reasons)
            bounds = "for a numeric target, add bounds that hold this share of values, such as 0.9"
            applying.add_argument("--interval", type=float, metavar="SHARE", help=bounds)
        applying.add_argument("--device", metavar="DEVICE", help=SETTINGS["device"][1])
        settable = (
            "a setting: csv.* to read a CSV, or derive.NAME.table, .covers or .event_id for a log"
        )
        _add_set(applying, settable + "; also monitor.* for drift limits" * (name == "update"))
    _add_delete(command("delete", "remove entities, and keep them out of later versions"))
    _add_versions(command("versions", "list a feature set's versions"))
    _add_store_commands(command)
    move = command("move", "move a feature set, with all its versions, from a disk to a bucket")
    move.add_argument("reference", metavar="NAME")
    move.add_argument("url", metavar="URL", help="the bucket's store, such as s3://BUCKET/store")
    _add_join(command("join", "add to each event the features as of that event's time"))
    score = command("score", "refresh, and send every active entity's score to scoring.out")
    score.add_argument("config", metavar="CONFIG", help="a YAML config that has scoring.out")
    score.add_argument("--at", metavar="TIME", help="score as of this time (default: now)")
    _add_serve(command("serve", "refresh, retrain and score on a schedule, until stopped"))
    feast = command("feast", "write a Feast repository's definitions for the stored columns")
    feast.add_argument("reference", metavar="NAME")
    feast.add_argument("--out", required=True, metavar="DIR", help="the repository's folder")
    explain = command("explain", "show which columns the best model needs, and where it is weak")
    explain.add_argument("reference", metavar="NAME[@VERSION]")
    sliced = "columns to break the metric down by, besides the usual ones"
    explain.add_argument("--slices", action="append", default=[], metavar="A,B", help=sliced)
    _add_similar(command("similar", "list the rows whose embeddings are nearest to one row's"))
    neighbours = command("neighbours", "list the categories nearest to a given category")
    for key, metavar in (("reference", "NAME[@VERSION]"), ("column", "COLUMN"), ("value", "VALUE")):
        neighbours.add_argument(key, metavar=metavar)
    neighbours.add_argument(
        "--top", type=int, default=10, metavar="N", help="how many to list (default: 10)"
    )
    ui = command("ui", "serve the MLflow UI for this home")
    ui.add_argument("--port", type=int, default=5000, help="the port on 127.0.0.1 (default: 5000)")
    ui.add_argument("--no-open", action="store_true", help="do not open it in a browser")
    return parser


def _add_similar(similar: argparse.ArgumentParser) -> None:
    similar.add_argument("reference", metavar="NAME[@VERSION]")
    similar.add_argument("value", metavar="ID", help="the row's id, or without one its _key")
    similar.add_argument(
        "--top", type=int, default=10, metavar="N", help="how many to list (default: 10)"
    )
    at = "compare each entity's latest row up to this time (default: its latest of all)"
    similar.add_argument("--at", metavar="TIME", help=at)


def _add_store_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    summaries = {
        "show": "describe a version, where it came from, and what changed",
        "report": "write a version's HTML report, and open it",
        "promote": "make a version current; by default the latest",
        "rollback": "go back to the version that was current before",
        "pin": "protect a version from being removed by gc",
        "verify": "check files against their checksums; by default in every version",
        "gc": "remove old versions, except those that are current, pinned or needed to go back",
    }
    added = {name: command(name, summary) for name, summary in summaries.items()}
    for name, parser in added.items():
        parser.add_argument(
            "reference", metavar="NAME" if name in ("rollback", "gc") else "NAME[@VERSION]"
        )
    added["show"].add_argument(
        "--against",
        type=int,
        metavar="VERSION",
        help="the version to compare with (default: the previous one)",
    )
    added["report"].add_argument(
        "--no-open", action="store_true", help="print the report's path without opening it"
    )
    switches = (
        ("verify", "--repair", "first mend what the store holds enough to mend"),
        ("gc", "--mlflow", "also remove their files and models from MLflow; runs and metrics stay"),
    )
    for name, option, summary in switches:
        added[name].add_argument(option, action="store_true", help=summary)
    for name in ("promote", "rollback"):
        added[name].add_argument(
            "--catch-up",
            action=argparse.BooleanOptionalAction,
            help="whether to keep the newest rows (default: yes, if the encoder changes)",
        )
    added["rollback"].add_argument(
        "--encoder",
        action="store_true",
        dest="earlier_encoder",
        help="keep every row, and publish them under the previous encoder",
    )
    added["pin"].add_argument("--remove", action="store_true", help="unpin the version")
    added["gc"].add_argument(
        "--keep", type=int, default=5, metavar="N", help="keep the last N versions (default: 5)"
    )
    added["gc"].add_argument(
        "--dry-run", action="store_true", help="list what would be removed, and remove nothing"
    )


def _add_versions(versions: argparse.ArgumentParser) -> None:
    versions.add_argument("reference", metavar="NAME")
    which = versions.add_mutually_exclusive_group()
    last = f"the last N, the current one and pinned ones (default: {LISTED_VERSIONS})"
    which.add_argument("--last", type=int, metavar="N", help=f"list only {last}")
    which.add_argument("--all", action="store_true", help="list every version")


def _add_delete(delete: argparse.ArgumentParser) -> None:
    delete.add_argument("reference", metavar="NAME")
    delete.add_argument("data", metavar="KEYS", help=f"a table with the id column: {_DATA}")
    how = delete.add_mutually_exclusive_group()
    purge = "also remove them from older versions and from MLflow; this cannot be undone"
    how.add_argument("--purge", action="store_true", help=purge)
    undo = "let these entities back in, the next time that their rows are sent"
    how.add_argument("--undo", action="store_true", help=undo)
    _add_set(delete, "a csv.* setting, for reading a CSV")


def _add_join(join: argparse.ArgumentParser) -> None:
    join.add_argument("reference", metavar="NAME[@VERSION]")
    join.add_argument("data", metavar="EVENTS", help=_DATA)
    join.add_argument(
        "--on",
        required=True,
        action="append",
        metavar="COL",
        help="the events' key column; repeat the option for a key of several columns",
    )
    join.add_argument(
        "--at",
        required=True,
        metavar="COL",
        help="the events' time column; a time with no zone is read as UTC",
    )
    join.add_argument("--out", required=True, metavar="FILE", help=_OUT)
    join.add_argument(
        "--columns", metavar="A,B", help="the columns to add (default: the features and their time)"
    )
    join.add_argument(
        "--max-age",
        metavar="AGE",
        help="the greatest age of a matched row at the time of the event, such as 30d",
    )
    join.add_argument(
        "--as-known",
        action="store_true",
        help="use only rows that were already in the store at the time of the event",
    )
    _add_set(join, "a csv.* setting, for reading a CSV")


def _add_serve(serve: argparse.ArgumentParser) -> None:
    serve.add_argument(
        "config", metavar="CONFIG", help="a YAML config, which is read again for each run"
    )
    serve.add_argument("--cron", help="when to refresh, such as '*/15 * * * *'")
    scored = "when to refresh and then send scores to the config's scoring.out"
    serve.add_argument("--score-cron", metavar="CRON", help=scored)
    serve.add_argument(
        "--retrain-cron",
        metavar="CRON",
        help="when to retrain (default: only when drift passes a limit)",
    )
    serve.add_argument(
        "--timezone", default="UTC", metavar="ZONE", help="the schedules' time zone (default: UTC)"
    )
    serve.add_argument(
        "--port",
        type=int,
        default=4200,
        help="the port of Prefect's server, unless PREFECT_API_URL is set (default: 4200)",
    )


def _add_common(parser: argparse.ArgumentParser) -> None:
    """Add ``--home``, ``--store`` and ``--json``, which may come before or after the command.

    They have no defaults, because the command's default would overwrite a value given before it.
    """
    home = "the folder for the store and all records (default: LATENTAB_HOME, else ./latentab-home)"
    parser.add_argument("--home", metavar="DIR", default=argparse.SUPPRESS, help=home)
    store = "the store's folder or s3:// URL (default: LATENTAB_STORE, else the home's own)"
    parser.add_argument("--store", metavar="URL", default=argparse.SUPPRESS, help=store)
    as_json = "print one JSON document, and send all other output to standard error"
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=as_json)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    for key, (metavar, summary) in SETTINGS.items():
        action = "append" if metavar == "A,B" else "store"
        parser.add_argument(flag(key), metavar=metavar, help=summary, action=action)
    events = "an event log to make history features from; needs --id and --time; may be repeated"
    parser.add_argument("--events", action="append", default=[], metavar="FILE", help=events)
    for key, summary in SWITCHES.items():
        parser.add_argument(flag(key), action="store_const", const=True, help=summary)
    _add_set(parser, "any other setting, such as pretrain.epochs=20")


def _add_set(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=summary)


def flag(key: str) -> str:
    """Return the command-line option for a config key."""
    return "--" + key.replace("_", "-")
