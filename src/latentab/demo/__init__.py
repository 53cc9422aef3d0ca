"""The table and settings for ``latentab demo``. CREDIT.md says where the table comes from."""

from pathlib import Path

SETTINGS = {
    "data": str(Path(__file__).with_name("flights.parquet")),
    "target": "late",
    # Flights on the same day have the same weather, so a day must not be divided between splits.
    "group": "date",
    "categorical": ["flight"],
}
