"""The tables and settings for ``latentab demo``. CREDIT.md says where the tables come from."""

from pathlib import Path
from typing import Any

_LOG = str(Path(__file__).with_name("departed.parquet"))

DEMOS: dict[str, dict[str, Any]] = {
    "churn": {
        "name": "churn",
        "data": str(Path(__file__).with_name("baskets.parquet")),
        "id": "household",
        "time": "time",
        "label": "count(*) = 0",
        "horizon": "28d",
        # Less than the defaults, so that a first run takes about a minute.
        "pretrain": {"epochs": 4},
    },
    "departures": {
        "data": str(Path(__file__).with_name("departures.parquet")),
        "target": "late",
        "time": "asked_at",
        # Whether a flight is 15 minutes late is known 15 minutes after its scheduled time.
        "label_delay": "75min",
        "ignore": ["tailnum", "asked_at"],
        # Smaller than the defaults, so that a first run takes about a minute.
        "history": {"max_columns": 20},
        "pretrain": {"epochs": 8},
        "derive": [
            {"kind": "history", "table": _LOG, "key": key, "columns": ["delay"]}
            for key in ("tailnum", "origin", "carrier")
        ],
    },
    "flights": {
        "data": str(Path(__file__).with_name("flights.parquet")),
        "target": "late",
        # Flights on one day have the same weather, so a day must not be divided between splits.
        "group": "date",
        "categorical": ["flight"],
    },
}
