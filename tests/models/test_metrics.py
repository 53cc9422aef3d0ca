import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from latentab.models.metrics import METRICS


def test_relative_errors_leave_out_labels_of_zero():
    labels, predictions = np.array([100.0, -10, 0]), np.array([[110.0], [-13], [5]])
    weights = np.array([3.0, 1, 1])
    assert METRICS["mape"].score(labels, predictions, weights) == pytest.approx((0.3 + 0.3) / 4)
    assert METRICS["rmspe"].score(labels, predictions, weights) == pytest.approx(
        ((0.03 + 0.09) / 4) ** 0.5
    )


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 5)), min_size=1))
def test_macro_f1_agrees_with_scikit_learn(rows):
    labels, guesses, weights = np.array(rows).T
    expected = f1_score(labels, guesses, average="macro", sample_weight=weights, zero_division=0)
    assert METRICS["macro_f1"].score(labels, np.eye(5)[guesses], weights) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 4), st.integers(0, 5)), min_size=1))
def test_auroc_agrees_with_scikit_learn_on_ties_and_weights(rows):
    labels, shares, weights = np.array(rows, float).T
    found = METRICS["auroc"].score(labels, shares[:, None], weights)
    if len(set(labels[weights > 0])) == 2:
        assert found == pytest.approx(roc_auc_score(labels, shares, sample_weight=weights))
    else:
        assert np.isnan(found)
