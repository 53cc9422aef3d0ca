import numpy as np
import polars as pl
import pytest

from latentab.inspection.entities import find_repeated_entity
from latentab.readers.source import Source
from support import config_of, snapshots, table

PANEL = snapshots(100)


@pytest.mark.parametrize(
    ("frame", "settings", "flags"),
    [
        (PANEL, {}, "--id customer --time day"),
        (PANEL, {"id": "customer"}, "--id customer --time day"),
        (PANEL, {"ignore": "customer"}, "--id customer --time day"),
        (PANEL.rename({"customer": "no.", "day": "as of"}), {}, "--id no. --time 'as of'"),
        (PANEL.with_columns(pl.col("day").cast(pl.String)), {}, "--id customer --time day"),
        (
            PANEL.drop("day").with_columns(month=np.arange(800) // 100),
            {},
            "--id customer --time month",
        ),
        (PANEL.drop("day"), {}, "--group customer"),
        (PANEL.drop("day"), {"id": "customer"}, "--group customer"),
        (PANEL.with_columns(pl.col("day").first()), {}, "--group customer"),
    ],
)
def test_an_id_with_many_rows_gets_the_options_that_split_it(frame, settings, flags):
    found = find_repeated_entity(Source.of(frame, "t"), config_of(**settings))
    assert found.sentence.endswith(f": {flags}")
    assert "about 8 rows" in found.sentence


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (PANEL, {"time": "day"}),
        (PANEL, {"group": "customer"}),
        (table(), {}),
        (pl.concat([table(), table(5)]), {"id": "id"}),
        (table(2000).with_columns(shop_id=pl.col("id") % 25), {}),
        (table().with_columns(age=pl.col("id") % 60), {}),
    ],
)
def test_other_tables_get_no_suggestion(frame, settings):
    assert find_repeated_entity(Source.of(frame, "t"), config_of(**settings)) is None


def test_ids_are_found_in_a_long_table_sorted_by_date():
    period, customer = np.divmod(np.arange(450_000), 150_000)
    source = Source.of(pl.DataFrame({"user_id": customer, "month": period}), "t")
    assert source.batch_rows < 150_000
    assert find_repeated_entity(source, config_of()).flags == "--id user_id --time month"
