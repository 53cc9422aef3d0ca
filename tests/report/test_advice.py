from types import SimpleNamespace

import pytest

from latentab.evaluation.verdict import FirstSteps, Gain, HistoryLift, Lift
from latentab.feature_store.manifest import Evaluation, GainRecord
from latentab.models.metrics import METRICS
from latentab.report.advice import the_advice

UP, FLAT, DOWN = ((value, value - 1, value + 1) for value in (2, 0.5, -2))


def history(gain, total=FLAT, quick=None, champion=None, beats_constant=True):
    question = quick and FirstSteps(Gain(*quick, baseline=9), Gain(*champion), beats_constant)
    return HistoryLift(*gain, beats_constant, question=question, total=total and Gain(*total))


@pytest.mark.parametrize(
    ("learned", "past", "advised"),
    [
        (UP, None, "the learned columns"),
        (FLAT, None, "your own columns alone"),
        (DOWN, None, "your own columns alone"),
        (UP, history(UP), "the learned columns"),
        (FLAT, history(UP), "the history columns"),
        (FLAT, history(FLAT, total=UP), "the history columns"),
        (FLAT, history(FLAT), "your own columns alone"),
        (FLAT, history(UP, total=None, beats_constant=False), "your own columns alone"),
        (UP, history(FLAT, quick=UP, champion=UP), "the learned columns"),
        (FLAT, history(UP, quick=FLAT, champion=UP), "the history columns"),
        (FLAT, history(FLAT, quick=UP, champion=UP), "the quick aggregates"),
        (UP, history(UP, quick=DOWN, champion=FLAT), "no model"),
        (FLAT, history(FLAT, quick=UP, champion=UP, beats_constant=False), "no model"),
    ],
)
def test_the_simplest_that_is_not_clearly_worse_is_advised(learned, past, advised):
    record = Lift(*learned, 0, 0, "", history=past).record(METRICS["rmse"])
    gains = {k: GainRecord(**v) for k, v in record.items() if k.endswith("_lift") and v}
    evaluation = SimpleNamespace(**dict.fromkeys(Evaluation.model_fields) | record | gains)
    assert the_advice(evaluation)[0] == f"Use {advised}."
