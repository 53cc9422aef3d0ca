"""Running expectations on a polars frame with Great Expectations."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from latentab.places.home import set_library_defaults

set_library_defaults()

import great_expectations as gx  # noqa: E402
import polars as pl  # noqa: E402
from great_expectations.data_context.types import base  # noqa: E402
from great_expectations.expectations import expectation, expectation_configuration  # noqa: E402

from latentab.base.errors import InputError  # noqa: E402

Expectation = dict[str, Any]


def build(found: Expectation) -> Any:
    """Return the library's object for an expectation, or raise ``InputError`` if it is invalid."""
    try:
        return expectation_configuration.ExpectationConfiguration(
            type=found["type"], kwargs=found["kwargs"]
        ).to_domain_obj()
    except (gx.exceptions.GreatExpectationsError, ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{found['type']} {found['kwargs']} is invalid: {cause}") from error


def is_row_wise(found: Expectation) -> bool:
    """Whether each row passes or fails on its own, so that the table can be checked in batches."""
    across_rows = ("_unique", "_increasing", "_decreasing", "_z_scores")
    return isinstance(build(found), expectation.ColumnMapExpectation) and not any(
        word in found["type"] for word in across_rows
    )


class Engine:
    """An in-memory Great Expectations context, with analytics and progress bars turned off."""

    def __init__(self) -> None:
        config = base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=base.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(project_config=config, mode="ephemeral")
        asset = context.data_sources.add_pandas("latentab").add_dataframe_asset("rows")
        self._batches = asset.add_batch_definition_whole_dataframe("batch")

    def run(self, frame: pl.DataFrame, expectations: Sequence[Expectation]) -> list[dict[str, Any]]:
        """Return each expectation's outcome: ``success``, the counts, and any ``error``."""
        aliases = _aliases(frame.columns, expectations)
        frame = frame.rename(aliases)
        built = [build(_renamed(found, aliases)) for found in expectations]
        for position, each in enumerate(built):
            each.meta = {"position": position}
        batch = self._batches.get_batch({"dataframe": frame.to_pandas()})
        suite = gx.ExpectationSuite("batch", expectations=built)
        outcomes: list[dict[str, Any]] = [{} for _ in built]
        for result in batch.validate(suite, result_format="BASIC").results:
            stored = result.to_json_dict()
            outcomes[result.expectation_config.meta["position"]] = {
                **stored["result"],
                "success": bool(result.success),
                "error": _error(stored["exception_info"]),
            }
        return outcomes


def _aliases(names: list[str], expectations: Sequence[Expectation]) -> dict[str, str]:
    """Return temporary names for the columns that Great Expectations would confuse.

    It looks columns up as SQL does, ignoring case and surrounding quotes.
    """
    for found in expectations:
        if "row_condition" in found["kwargs"] or found["type"].startswith("expect_table_"):
            return {}
    counts = Counter(name.casefold() for name in names)
    return {
        name: f"#{position} {name}"
        for position, name in enumerate(names)
        if counts[name.casefold()] > 1 or name.startswith(tuple("\"'`["))
    }


def _renamed(found: Expectation, aliases: dict[str, str]) -> Expectation:
    kwargs = dict(found["kwargs"])
    for key in kwargs.keys() & {"column", "column_A", "column_B"}:
        kwargs[key] = aliases.get(kwargs[key], kwargs[key])
    if "column_list" in kwargs:
        kwargs["column_list"] = [aliases.get(name, name) for name in kwargs["column_list"]]
    return {**found, "kwargs": kwargs}


def _error(info: dict[str, Any]) -> str | None:
    """Return the first exception message. There may be one overall, or one for each metric."""
    reports = [info, *(value for value in info.values() if isinstance(value, dict))]
    return next((r["exception_message"] for r in reports if r.get("raised_exception")), None)
