import numpy as np
import pytest

from latentab import InputError
from latentab.config.sections import BoostingSettings
from latentab.data.split import split_rows
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fit_and_compare
from latentab.models import model_class
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.own_settings import parse_settings, try_settings
from support import config_of, rows_of, table

BINARY = Target("y", "binary", ("no", "yes"))
THEIRS = {
    "lightgbm": {"n_estimators": "7", "num_leaves": "3", "early_stopping_rounds": "0"},
    "xgboost": {"num_boost_round": "6", "eta": "1e-3", "early_stopping_rounds": "0"},
    "catboost": {"n_estimators": "5", "depth": "2", "early_stopping_rounds": "0"},
    "random-forest": {"n_estimators": "4", "bootstrap": "False"},
    "knn": {"n_neighbors": "3"},
    "linear": {"C": "0.5"},
    "mlp": {"hidden_layer_sizes": ["6"]},
    "tabnet": {"n_d": "4"},
}


def test_every_candidate_of_a_kind_gets_its_parameters():
    frame, few = table(150), {"boosting__max_rounds": 3, "cross_fit__enabled": False}
    config = config_of(models=list(THEIRS), model_settings=THEIRS, **few)
    rows = rows_of(frame, config)
    trials = fit_and_compare(rows, split_rows(rows, config), config)[1].trials
    found = {
        "lightgbm": lambda m: (m.n_rounds, m.text.count("num_leaves=3\n")) == (7, 7),
        "xgboost": lambda m: m.n_rounds == 6,
        "catboost": lambda m: (m.n_rounds, max(m.booster.get_tree_leaf_counts())) == (5, 4),
        "random-forest": lambda m: m.n_rounds == 4,
        "knn": lambda m: m.arrays["count"] == 3,
        "linear": lambda m: m.arrays["penalty"] == 2,
        "mlp": lambda m: m.arrays["weight_0"].shape[1] == 6,
        "tabnet": lambda m: m.arrays["n_d"] == 4,
    }
    assert len(trials) == 3 * len(THEIRS)
    for predictor in (trial.predictor for trial in trials):
        assert found[predictor.candidate.model](predictor.model), predictor.candidate
        assert predictor.tree_settings == {}
    assert np.ptp(trials[1].test_predictions) < 0.02  # XGBoost hardly learns at that rate


@pytest.mark.parametrize(
    ("name", "own"),
    [("random-forest", {"n_estimators": 110}), ("catboost", {"use_best_model": True})],
)
def test_a_refit_repeats_the_users_own_model(name, own):
    values = np.random.default_rng(0).random((60, 2), np.float32)
    rows = Sample(Matrix(values), values[:, 0].round(), np.ones(60))
    boosting = Boosting.scaled(BoostingSettings(max_rounds=3), rows.matrix, BINARY, 0).with_own(own)
    first = model_class(name).fit(rows, rows, BINARY, boosting)
    assert first.refit(rows, BINARY, boosting).n_rounds == first.n_rounds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lightgbm": {"num_leafs": 3}}, "unknown parameter 'num_leafs'. Did you mean 'num_lea"),
        ({"xgboost": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        ({"catboost": {"dept": 3}}, "Did you mean 'depth'"),
        ({"lightgbn": {}}, "Did you mean 'lightgbm'"),
        ({"lightgbm": {"eta": 0.1, "learning_rate": 0.2}}, "another name"),
        ({"lightgbm": {"monotone_constraints": [1]}}, "by their position"),
        ({"lightgbm": {"objective": "poisson"}}, "objective must be one of 'binary'"),
        ({"lightgbm": {"boosting": "rf"}}, "use --models random-forest"),
        ({"lightgbm": {"num_leaves": "many"}}, "model_settings.lightgbm: .*num_leaves"),
        ({"xgboost": {"subsample": "7"}}, "model_settings.xgboost: .*subsample"),
        ({"xgboost": {"n_estimators": "-1"}}, "whole number above 0"),
    ],
)
def test_a_wrong_parameter_is_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        try_settings(settings, BINARY)


def test_settings_for_a_model_that_is_not_compared_are_refused():
    with pytest.raises(InputError, match="'catboost', which is not in models"):
        config_of(model_settings={"catboost": {"depth": 3}})
    typed = parse_settings({"lightgbm": {"boosting_type": "dart", "extra_trees": "True"}})
    assert typed == {"lightgbm": {"boosting": "dart", "extra_trees": True}}
