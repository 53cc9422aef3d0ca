"""The interval of a backtest."""

import numpy as np
import polars as pl
import pytest

from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.evaluation.over_periods import Periods
from latentab.models.metrics import METRICS


@pytest.mark.parametrize(("of_entities", "of_periods"), [(1, 0), (0, 1), (1, 0.2)])
def test_the_interval_holds_the_true_score_where_entities_or_periods_differ(
    of_entities, of_periods
):
    rng, hits = np.random.default_rng(0), []
    periods, entities = np.divmod(np.arange(5 * 40), 40)
    for _ in range(100):
        shared = (
            of_entities * rng.normal(size=40)[entities] + of_periods * rng.normal(size=5)[periods]
        )
        errors = 10 + shared + 0.1 * rng.normal(size=200)
        frame, target = pl.DataFrame({"y": errors}), Target("y", "regression")
        rows = Rows(frame, target, errors, np.ones(200), None, periods * 1.0, entities=entities)
        found = Periods(rows, periods, METRICS["mae"], 50, 0).score(np.zeros((200, 1)))
        hits.append(found.low <= 10 <= found.high)
    assert 0.88 <= np.mean(hits) < 1
