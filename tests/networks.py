"""Small tables and fits for the tests of the encoders, which import only torch and numpy."""

from dataclasses import replace

import numpy as np
import pytest

from latentab.encoders import ENCODERS, encoder_class
from latentab.encoders.inputs import Examples, Inputs, Members
from latentab.encoders.training.loop import Options, fit_encoder

every_encoder = pytest.mark.parametrize("name", ENCODERS)


def examples(n, seed=0, width=6):
    x = np.random.default_rng(seed).random((n, width), np.float32)
    x[:, 2:4] = x[:, :2]
    inputs = Inputs(x, (2 + 4 * x[:, :1]).astype(np.int32), (6,), tuple(range(width)), ("band",))
    return Examples(inputs, (x[:, 0] > x[:, 1]).astype(float), np.ones(n))


def fit(name, train, options=None, sees=None, validation=None, **settings):
    kind = encoder_class(name)
    sees = np.ones((1, len(train.labels)), bool) if sees is None else sees
    if not kind.uses_labels:
        train = replace(train, labels=np.full(len(train.labels), np.nan))
    members, n_classes = Members(sees, tuple(range(len(sees)))), 2 if kind.uses_labels else None
    settings = kind.Settings(**{"epochs": 3, **settings})
    return fit_encoder(kind, settings, n_classes, train, validation, members, options or Options())
