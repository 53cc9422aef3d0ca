"""What a run shows in Prefect's UI. Tables only, since those keep users' text as text."""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx
from prefect.artifacts import create_table_artifact

from latentab.base.errors import BlockedError, InputError, without_examples

log = logging.getLogger("latentab")
Record = dict[str, Any]


def show_version(result: Record) -> None:
    show_validation(result)
    if result["scores"]:
        keys = ("model", "features", "validation", "test", "gain_over_raw", "gain_low", "gain_high")
        rows = [
            {key: score[key] for key in keys} | {"champion": score == result["champion"]}
            for score in result["scores"]
        ]
        _show(result["name"], "scores", rows, f"Version {result['version']}. {result['sentence']}")


def show_validation(result: Record) -> None:
    found = result["validation"]
    rows = [{"result": "warning", "finding": finding} for finding in found["findings"]]
    passed = {
        "result": "passed",
        "finding": f"{found['expectations'] - found['warnings']} expectations",
    }
    _show(result["name"], "validation", [passed, *rows], f"Version {result['version']}.")


def _show_readings(name: str, readings: Sequence[Record]) -> None:
    rows = [{**reading, "columns": ", ".join(reading["columns"])} for reading in readings]
    _show(name, "monitor", rows, "How the new rows differ from the encoder's held-out rows.")


def show_update(result: Record) -> None:
    show_validation(result)
    _show_readings(result["name"], result["monitor"])


@contextmanager
def showing_refusal(name: str) -> Iterator[None]:
    """If the rows are refused inside the block, show why."""
    try:
        yield
    except BlockedError as error:
        _show_readings(name, error.readings)
        raise
    except InputError as error:
        rows = [{"result": "failed", "finding": line.strip()} for line in str(error).splitlines()]
        _show(name, "validation", rows, "Nothing was published.")
        raise


def _show(name: str, kind: str, rows: list[Record], description: str) -> None:
    """Prefect groups artifacts by their key, which may hold only a-z, digits and dashes."""
    plain = re.sub("[^a-z0-9-]", "-", name)
    mark = "" if plain == name else "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    # Prefect's database is out of a purge's reach, so it gets none of the values in a message.
    rows = [
        row | {"finding": without_examples(row["finding"])} if "finding" in row else row
        for row in rows
    ]
    try:
        create_table_artifact(rows, key=f"{plain}{mark}-{kind}", description=description)
    except httpx.HTTPError as error:
        log.warning("Prefect's server did not take the %s table (%s).", kind, error)
