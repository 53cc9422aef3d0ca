"""The table that ``latentab demo`` runs on. CREDIT.md says where it comes from."""

from pathlib import Path

SETTINGS = {
    "data": str(Path(__file__).with_name("flights.parquet")),
    "target": "late",
    "group": "date",  # a day's flights share its weather, so a day stays on one side of the split
    "categorical": ["flight"],
}
