import numpy as np
import pytest

from latentab.data.split import split_rows
from latentab.evaluation import comparison
from latentab.evaluation.candidates import list_candidates
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.evaluation.intervals import corrected_t, stays_unclear
from support import config_of, rows_of, table

EVERY = set(list_candidates(["lightgbm", "xgboost"], has_scores=True))


def fitted(frame, **settings):
    config = config_of(models=["lightgbm", "xgboost"], **settings)
    rows = rows_of(frame, config)
    trials = fit_and_compare(rows, split_rows(rows, config), config)[1].trials
    return {trial.predictor.candidate for trial in trials}


@pytest.mark.parametrize("asked", [False, True])
def test_xgboost_skips_columns_that_lightgbm_did_not_lead_with(monkeypatch, asked):
    monkeypatch.setattr(comparison, "paired_bootstrap", lambda *_: 2.0)  # no lead is clear
    skipped = EVERY - fitted(table(300), evaluation__every_candidate=asked)
    expected = set() if asked else {("xgboost", "embedding"), ("xgboost", "raw+embedding")}
    assert {(each.model, each.features) for each in skipped} == expected


def test_an_outsider_that_leads_is_tried_with_xgboost_too(monkeypatch):
    trial = comparison.Contest.trial

    def weakened(self, candidate, settings=None):
        found = trial(self, candidate, settings)
        if candidate.model == comparison.FROM_SCORES:
            found.validation["auroc"] = 0.0
        return found

    monkeypatch.setattr(comparison.Contest, "trial", weakened)
    assert fitted(table(300)) == EVERY


@pytest.mark.parametrize("n_gains", [5, 10])
def test_stopping_the_folds_early_saves_some_and_loses_few_verdicts(n_gains):
    rng, used, clear, kept = np.random.default_rng(0), [], 0, 0

    def n_fitted(gains):
        return next((n for n in range(n_gains) if stays_unclear(gains[:n], 5, n_gains)), n_gains)

    for _ in range(300):
        used.append(n_fitted(rng.normal(size=n_gains)))
        gains = rng.normal(2, size=n_gains)
        if gains.mean() > corrected_t(gains, 5):
            clear, kept = clear + 1, kept + (n_fitted(gains) == n_gains)
    assert np.mean(used) < 0.8 * n_gains
    assert kept >= 0.98 * clear > 100
