"""The calling program's choice of torch's default dtype must not change any result."""

from contextlib import contextmanager

import pytest
import torch
from numpy.testing import assert_array_equal

from latentab import Embedder
from latentab.encoders import ENCODERS
from latentab.encoders.supervised import SupervisedSettings
from latentab.encoders.training.fine_tuning import fine_tune
from latentab.encoders.training.loop import Options, encode
from latentab.learned.network import labelled_examples
from support import config_of, rows_of, table

TINY = {"pretrain.epochs": 2, "cross_fit.folds": 2, "boosting.max_rounds": 3}
TRAIN, NEW = table(120), table(30, seed=1)
X, Y = TRAIN.drop("id", "y"), TRAIN["y"]


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("encoder", "y", "settings"),
    [
        *(pytest.param(name, Y, {}, id=name) for name in ENCODERS),
        pytest.param("auto", None, {}, id="auto-without-labels"),
        pytest.param("vime", None, {}, id="vime-without-labels"),
        pytest.param("recontab", TRAIN["x"], {"pretrain.corruption": "gaussian"}, id="gaussian"),
        pytest.param(
            "entity", Y, {"pretrain.coding": "one-hot", "pretrain.dropout": 0.2}, id="one-hot"
        ),
    ],
)
def test_fit_save_load_and_transform_give_the_same_numbers(encoder, y, settings, tmp_path):
    def results(dtype):
        with default_dtype(dtype):
            embedder = Embedder(encoder, settings=TINY | settings)
            out_of_fold = embedder.fit_transform(X, y)
            embedder.save(path := tmp_path / f"{dtype}.zip")
            values = (out_of_fold, embedder.transform(NEW), Embedder.load(path).transform(NEW))
        return values, path.read_bytes()

    expected, expected_file = results(torch.float32)
    for dtype in (torch.float64, torch.bfloat16):
        found, file = results(dtype)
        for actual, wanted in zip(found, expected, strict=True):
            assert_array_equal(actual, wanted, strict=True)
        assert file == expected_file


def test_fine_tuning_gives_the_same_numbers():
    model = Embedder(settings=TINY).fit(X, Y)._applier.model
    inputs = model.preprocessor.columns.transform(X)
    rows = labelled_examples(rows_of(TRAIN, config_of()), inputs, 0, 1)

    def margins(dtype):
        with default_dtype(dtype):
            settings = SupervisedSettings(epochs=2)
            tuned, _ = fine_tune(model.network.encoder, settings, 2, rows, rows, (0, 1), Options())
            return encode(tuned, inputs)[1]

    assert_array_equal(margins(torch.float64), margins(torch.float32), strict=True)
