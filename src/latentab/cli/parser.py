"""The commands and their options."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from latentab import __version__
from latentab.encoders import ENCODERS
from latentab.errors import InputError
from latentab.models import FINE_TUNED, MODELS

# Options of `run` that are settings of the config under the same name.
SETTINGS = {
    "name": ("NAME", "the feature set (default: the file's stem)"),
    "target": ("COL", "the column to predict; without one, training is self-supervised"),
    "task": ("TASK", "binary, multiclass or regression (default: inferred)"),
    "id": ("COL", "the entity key"),
    "time": ("COL", "the event time; splits by time"),
    "group": ("COL", "rows that stay on one side of a split"),
    "weight": ("COL", "row weights"),
    "ignore": ("A,B", "columns that are never features"),
    "categorical": ("A,B", "numbers or text that are really categories"),
    "encoder": ("NAME", f"{', '.join(ENCODERS)} (default: auto)"),
    "warm_start": (
        "A,B",
        "versions (NAME[@VERSION]) or lookup files to start the entity encoder from",
    ),
    "models": ("A,B", f"{', '.join([*MODELS, FINE_TUNED])} (default: lightgbm,xgboost)"),
    "metric": (
        "NAME",
        "auroc, accuracy, macro_f1, log_loss, rmse, mae, mape or rmspe (default: by task)",
    ),
    "seed": ("N", "default: 0"),
    "device": ("DEVICE", "auto, cpu or cuda (default: auto)"),
    "time_budget": ("SECONDS", "a bound on pretraining"),
    "memory_budget": ("SIZE", "for the rows that training holds, such as 8GB (default: 1.5GB)"),
    "dask": ("ADDRESS", "spread the work over this Dask scheduler's workers, or 'local'"),
}
SWITCHES = {
    "require_lift": "make the version current only if its columns clearly help",
    "force": "train even if the data and settings are those of the last run",
    "refit": "after the verdict, train again on all labelled rows",
}
_DATA = "a Parquet file, folder or glob, or a CSV file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="latentab",
        description="Learn embedding columns for a table, publish them as versioned Parquet, and "
        "measure whether they help LightGBM and XGBoost.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"latentab {__version__}")
    _add_common(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        _add_common(added)
        return added

    _add_settings(command("demo", "run the whole flow on a sample of New York flights"))
    inspect = command("inspect", "show how each column will be treated, and write a config to edit")
    out = "the YAML file to write; never overwritten (default: NAME.yaml)"
    inspect.add_argument("--out", metavar="CONFIG", help=out)
    run = command("run", "learn, compare and publish a table's features")
    sweep = command("sweep", "compare values of any setting, and publish nothing")
    varied = "such as pretrain.corruption_ratio=0,0.3,0.6; give it again for a grid"
    sweep.add_argument("--vary", action="append", required=True, metavar="KEY=A,B", help=varied)
    retrain = command("retrain", "run, on the current version's rows together with new ones")
    for training in (inspect, run, retrain, sweep):
        training.add_argument("data", metavar="DATA", help=f"{_DATA}; or a YAML config")
        _add_settings(training)
    for name, summary in (
        ("embed", "write rows with the learned columns that the store would hold"),
        ("predict", "write the champion's predictions"),
        ("update", "add new and changed rows to the store, with the frozen encoder"),
    ):
        applying = command(name, summary)
        applying.add_argument("reference", metavar="NAME" if name == "update" else "NAME[@VERSION]")
        applying.add_argument("data", metavar="DATA", help=_DATA)
        if name != "update":
            applying.add_argument("--out", required=True, metavar="FILE", help="a Parquet file")
        applying.add_argument("--device", metavar="DEVICE", help=SETTINGS["device"][1])
        settable = "csv.* for how to read a CSV; derive.NAME.table for a newer side table"
        _add_set(applying, settable + "; monitor.* for limits on drift" * (name == "update"))
    command("versions", "list a feature set's versions").add_argument("reference", metavar="NAME")
    _add_store_commands(command)
    _add_join(command("join", "add to each event the features as they were at its time"))
    _add_serve(command("serve", "refresh and retrain on a schedule, until stopped"))
    neighbours = command("neighbours", "list the categories whose vectors are nearest to one")
    for key, metavar in (("reference", "NAME[@VERSION]"), ("column", "COLUMN"), ("value", "VALUE")):
        neighbours.add_argument(key, metavar=metavar)
    neighbours.add_argument("--top", type=int, default=10, metavar="N", help="default: 10")
    ui = command("ui", "serve the MLflow UI for this home")
    ui.add_argument("--port", type=int, default=5000, help="on 127.0.0.1 (default: 5000)")
    return parser


def _add_store_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    summaries = {
        "show": "describe a version, its lineage and what changed",
        "report": "write a version's HTML report, and open it",
        "promote": "make a version current; by default the latest",
        "rollback": "go back to the version that was current before",
        "pin": "keep a version from gc",
        "verify": "check files against their checksums; by default in every version",
        "gc": "remove old versions, but for the current one and those pinned",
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
        help="compare with this one (default: the one before)",
    )
    added["report"].add_argument("--no-open", action="store_true", help="only print its path")
    added["pin"].add_argument("--remove", action="store_true", help="take the pin away")
    added["gc"].add_argument(
        "--keep", type=int, default=5, metavar="N", help="the last N stay (default: 5)"
    )
    added["gc"].add_argument("--dry-run", action="store_true", help="only say what would go")


def _add_join(join: argparse.ArgumentParser) -> None:
    join.add_argument("reference", metavar="NAME[@VERSION]")
    join.add_argument("data", metavar="EVENTS", help=_DATA)
    join.add_argument(
        "--on",
        required=True,
        action="append",
        metavar="COL",
        help="the events' key; give it again for more columns",
    )
    join.add_argument(
        "--at", required=True, metavar="COL", help="the events' time; with no zone, it is in UTC"
    )
    join.add_argument("--out", required=True, metavar="FILE", help="a Parquet file")
    join.add_argument("--columns", metavar="A,B", help="default: the features and the event time")
    join.add_argument("--max-age", metavar="AGE", help="match no row older than this, such as 30d")
    join.add_argument(
        "--as-known",
        action="store_true",
        help="use only what had been written by the time of the event",
    )
    _add_set(join, "csv.* for how to read a CSV")


def _add_serve(serve: argparse.ArgumentParser) -> None:
    serve.add_argument("config", metavar="CONFIG", help="a YAML config; each run reads it afresh")
    serve.add_argument("--cron", required=True, help="when to refresh, such as '*/15 * * * *'")
    serve.add_argument(
        "--retrain-cron", metavar="CRON", help="when to retrain (default: only when drift asks)"
    )
    serve.add_argument("--timezone", default="UTC", metavar="ZONE", help="default: UTC")
    serve.add_argument(
        "--port",
        type=int,
        default=4200,
        help="of Prefect's server, unless PREFECT_API_URL is set (default: 4200)",
    )


def _add_common(parser: argparse.ArgumentParser) -> None:
    """With no defaults, so that they may stand before the command or after it."""
    home = "where everything is kept (default: LATENTAB_HOME, else ./latentab-home)"
    parser.add_argument("--home", metavar="DIR", default=argparse.SUPPRESS, help=home)
    as_json = "print one JSON document; all else goes to standard error"
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=as_json)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    for key, (metavar, summary) in SETTINGS.items():
        action = "append" if metavar == "A,B" else "store"
        parser.add_argument(flag(key), metavar=metavar, help=summary, action=action)
    for key, summary in SWITCHES.items():
        parser.add_argument(flag(key), action="store_const", const=True, help=summary)
    _add_set(parser, "any other setting, such as pretrain.epochs=20")


def _add_set(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=summary)


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")
