"""The clock is simulated: a second passes whenever a model asks whether it must stop."""

from types import SimpleNamespace

import pytest

from latentab.data.split import split_rows
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.verdict import Lift
from latentab.models.metrics import METRICS
from latentab.runtime import budget
from support import config_of, rows_of, table


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0, tick=0.0)

    def monotonic():
        now.seconds += now.tick
        return now.seconds

    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=monotonic))
    return now


def test_a_share_is_of_what_is_left_and_optional_work_cuts_nothing_short(clock):
    with budget.allowing(100) as whole:
        with budget.share(0.5, keep=20):
            assert budget.time_left() == 40
            clock.seconds += 10
        with budget.allowing(1000), budget.allowing(0, optional=True):
            assert (budget.must_stop(2), budget.must_stop(50)) == (False, True)
        assert (budget.time_left(), budget.within(7), whole.cut_short) == (90, 7, False)
        with budget.share(0):
            assert budget.must_stop(50)
        assert whole.cut_short
    assert (budget.must_stop(10**6), budget.within(None)) == (False, None)


def test_every_kind_of_model_stops_in_time_and_says_so(clock):
    endless = {"max_rounds": 10**5, "patience": 10**5, "learning_rate": 1e-3}
    config = config_of(
        boosting=endless, models="lightgbm,xgboost,catboost,mlp", evaluation__resamples=1000
    )
    rows, clock.tick = rows_of(table(), config), 1
    with budget.allowing(1000):
        fitted, comparison = fit_and_compare(rows, split_rows(rows, config), config)
    assert 900 < clock.seconds < 1200
    assert (fitted.trace.cut_short, comparison.n_resamples) == (True, 200)
    boosted = [t for t in comparison.trials if "boost" in t.predictor.candidate.model]
    assert all(trial.cut_short for trial in [*boosted, comparison.plain_raw])
    assert (
        comparison.plain_raw.predictor.model.n_rounds
        > comparison.plain_stored.predictor.model.n_rounds
    )


def test_a_lift_over_a_raw_model_that_was_cut_short_is_no_help():
    lift = Lift(0.02, 0.01, 0.03, 0.02, 0, "bootstrap", raw_was_cut_short=True)
    assert lift.verdict == "no clear difference"
    assert "the time budget cut the raw models short" in lift.sentence(METRICS["auroc"])


def test_a_run_whose_time_is_up_still_publishes_and_discloses_it(cli, write, home):
    result = cli(
        "run", write(table()), "--target", "y", "--models", "lightgbm", "--total-time-budget", 0.01
    )
    assert result["verdict"] != "helps"
    assert any("time budget cut these models short" in text for text in result["warnings"])
    page = (home / "store/shop/reports/v0001.html").read_text("utf-8")
    assert "training short" in page
    assert "The run did not measure this" in page
