"""Each loss against a value worked out by hand. Tensors are [members, rows, ...]."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from latentab.encoders import losses
from latentab.encoders.base import Batch, Shape
from latentab.encoders.recontab import ReConTab, ReConTabSettings


def test_reconstruction():
    restored, clean = tensor([[[0.5, 0.5], [1.0, 0.0]]]), tensor([[[0.0, 1.0], [1.0, 1.0]]])
    assert losses.reconstruction_loss(restored, clean).item() == (0.25 + 0.25 + 0 + 1) / 4


@pytest.mark.parametrize(("p", "expected"), [(1, 0.07), (2, 0.05)])
def test_penalty(p, expected):
    assert losses.norm_penalty(tensor([[3.0, -4.0]]), 0.01, p).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("margins", "labels", "n_classes", "expected"),
    [
        ([[math.log(3)], [0.0], [9.0]], [1, 0, 0], 2, (math.log(4 / 3) + 3 * math.log(2)) / 4),
        (
            [[math.log(2), 0, 0], [0, 0, 0], [9, 0, 0]],
            [0, 2, 1],
            3,
            (math.log(2) + 3 * math.log(3)) / 4,
        ),
        ([[1.0], [2.0], [9.0]], [3, 1, 0], 0, (4 + 3 * 1) / 4),
    ],
)
def test_label_loss_weighs_rows_and_skips_the_unlabelled(margins, labels, n_classes, expected):
    found = losses.label_loss(
        tensor([margins]), tensor([labels]).float(), tensor([[1.0, 3, 0]]), n_classes
    )
    assert found.item() == pytest.approx(expected)


def test_contrastive_loss_is_on_the_unit_sphere():
    first = tensor([[[3.0, 0], [3, 0], [3, 0], [3, 0]]])
    second = tensor([[[0.0, 5], [0, 5], [-2, 0], [7, 0]]])  # at distances √2, √2, 2 and 0
    found = losses.contrastive_loss(
        first, second, tensor([[1.0, 0, 0, 0]]), torch.ones(1, 4), margin=2
    )
    assert found.item() == pytest.approx((2 / 2 + (2 - 2**0.5) ** 2 / 2 + 0 + 4 / 2) / 4)


def test_equal_embeddings_give_a_finite_gradient():
    first = torch.ones(1, 1, 2, requires_grad=True)
    losses.contrastive_loss(
        first, torch.ones(1, 1, 2), torch.zeros(1, 1), torch.ones(1, 1), 2
    ).backward()
    assert first.grad.isfinite().all()


def test_similarity():
    assert losses.similarity(tensor([0.0, 1]), tensor([0.0, 2]), 3).tolist() == [1, 0]
    assert losses.similarity(tensor([0.0, 0, 0]), tensor([0.0, 1, -2]), 0).tolist() == [
        1,
        1 / 2,
        1 / 16,
    ]


def test_recontab_adds_its_terms_as_the_paper_does():
    """With its heads zeroed the network decodes 0.5, predicts 0.5 and embeds every row alike."""
    x = np.array([[0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0], [0.5] * 4], np.float32)
    shape = Shape(sources=(0, 1, 2, 3), cardinalities=(), n_members=1, n_classes=2)
    settings = ReConTabSettings(embedding_size=2, alpha=3, beta=5, corruption="gaussian")
    encoder = ReConTab(settings, shape, torch.Generator())
    for layer in (encoder.bottleneck, encoder.decoder, encoder.label_head[2]):
        layer.weight.data.zero_()
    encoder.bottleneck.bias.data.fill_(1)
    batch = Batch((tensor(x)[None],), tensor([[1.0, 1, 0, 1]]), torch.ones(1, 4))
    terms = encoder.losses(batch, (tensor(x),), torch.Generator())
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "reconstruction": 0.25 + 0.125,  # rows 0 and 2, then rows 1 and 3
            "weight_penalty": 0.01 * 2,
            "noise_penalty": 0.01 * 0.2,
            "label": 3 * 2 * math.log(2),
            "contrastive": 5 * (0 + 2**2 / 2) / 2,
        }
    )
