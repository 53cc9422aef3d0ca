import numpy as np
import polars as pl
import pytest

from latentab import InputError
from latentab.data.target import Target, class_probabilities
from support import config_of


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (["b", "a", None, ""], "binary", ("a", "b")),
        ([True, False], "binary", (False, True)),
        ([3, 1, 2], "multiclass", (1, 2, 3)),
        ([3.0, 1.0, 2.0, float("nan")], "multiclass", (1.0, 2.0, 3.0)),
        ([0, 10, 20, 30], "regression", ()),
        ([0.1, 0.2, 0.3], "regression", ()),
    ],
)
def test_the_task_is_inferred_and_labels_come_back_as_given(values, task, classes):
    series = pl.Series("y", values * 20)
    target = Target.infer(series)
    assert (target.task, target.classes) == (task, classes)
    encoded = target.encode(series)
    known = encoded[~np.isnan(encoded)]
    if classes:
        certain = np.eye(len(classes))[known.astype(int)][:, -target.n_outputs :]
        known = target.labels[class_probabilities(certain).argmax(axis=1)]
    assert known.tolist() == series.filter(~np.isnan(encoded)).to_list()


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (["a"] * 30, None, "only one class"),
        ([1.0, 2.5, float("inf")] * 10, None, "infinite in 10 rows"),
        ([1, None, None] * 10, None, "10 labelled rows"),
        ([1, 2, 3] * 10, "binary", "3 classes"),
        (["a", "b"] * 15, "regression", "must hold numbers"),
        ([f"id{i}" for i in range(300)], None, "300 classes"),
    ],
)
def test_an_unusable_target_is_refused(values, task, message):
    with pytest.raises(InputError, match=f"'y'.*{message}"):
        Target.infer(pl.Series("y", values), task)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Decimal(4, 2), pl.String, pl.Categorical])
def test_classes_of_any_type_are_found_again(dtype):
    values = pl.Series("y", ["0.1", "10"] * 10).cast(dtype)
    assert Target.infer(values).encode(values).tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("common", "rare", "given", "positive"),
    [
        ("stayed", "churned", None, "churned"),
        ("stayed", "churned", "stayed", "stayed"),
        ("Yes", "no", None, "Yes"),
        (1, 0, None, 1),
        (1, 0, 0, 0),
        (True, False, False, False),
        (2, 1, None, 1),
        ("no", "yes", False, "no"),
    ],
)
def test_the_positive_class(common, rare, given, positive):
    labels = pl.Series("y", [common] * 18 + [rare] * 4)
    assert Target.of(labels, config_of(positive=given)).classes[1] == positive
    with pytest.raises(InputError, match="positive is 'other', but the classes"):
        Target.of(labels, config_of(positive="other"))
