"""These need only torch, numpy and pytest: run them on a bare GPU host with --noconftest."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from latentab.encoders import corruption
from latentab.encoders.alignment import Alignment
from latentab.encoders.inputs import Examples, Inputs
from latentab.encoders.muon import orthogonalise
from latentab.encoders.recontab import token_slots
from latentab.encoders.supervised import SupervisedSettings
from latentab.encoders.training.fine_tuning import fine_tune
from latentab.encoders.training.loop import Options, encode
from networks import every_encoder, examples, fit

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@every_encoder
@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_and_then_embeds_on_a_cpu(name, device):
    rows = examples(300, seed=1)
    encoder, trace = fit(
        name, examples(600), Options(device=device), validation=rows, epochs=30, batch_size=32
    )
    assert (
        min(check["validation_loss"] for check in trace.checks[1:])
        < 0.9 * trace.checks[0]["validation_loss"]
    )
    hidden, margins = encode(encoder, rows.inputs)
    assert encode(copy.deepcopy(encoder).cpu(), rows.inputs)[0] == pytest.approx(
        hidden, abs=1e-3, rel=1e-3
    )
    if encoder.uses_labels:
        assert ((margins[0, :, 0] > 0) == rows.labels).mean() > 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_fine_tuning_teaches_a_self_supervised_encoder_the_labels(device):
    train, rows, options = examples(600), examples(300, seed=1), Options(device=device)
    body, _ = fit("recontab-self", train, options)
    tuned, _ = fine_tune(body, SupervisedSettings(epochs=10), 2, train, rows, (0,), options)
    assert ((encode(tuned, rows.inputs)[1][0, :, 0] > 0) == rows.labels).mean() > 0.9


@every_encoder
def test_a_seed_fixes_the_numbers_whatever_the_global_generator_does(name):
    def embedded(seed, noise):
        torch.manual_seed(noise)
        return encode(
            fit(name, examples(100), Options(seed, time_budget=600))[0], examples(9).inputs
        )[0]

    assert (embedded(1, noise=1) == embedded(1, noise=2)).all()
    assert (embedded(1, noise=1) != embedded(2, noise=1)).any()


@every_encoder
def test_a_row_does_not_depend_on_its_batch_mates(name):
    encoder, rows = fit(name, examples(100))[0], examples(1000, seed=1).inputs
    assert encode(encoder, rows[700:701])[0] == pytest.approx(
        encode(encoder, rows)[0][:, 700:701], abs=1e-5, rel=1e-4
    )


@every_encoder
@pytest.mark.parametrize(("n_rows", "batch_size"), [(65, 32), (50, 1024)])
def test_awkward_sizes_still_train(name, n_rows, batch_size):
    once, twice = (fit(name, examples(n_rows), batch_size=batch_size, epochs=n)[0] for n in (1, 4))
    before, after = (encode(encoder, examples(5).inputs)[0] for encoder in (once, twice))
    assert np.isfinite(after).all()
    assert (before != after).any()


@pytest.mark.parametrize("name", ["auto", "recontab", "entity", "tabtransformer"])
def test_a_member_is_untouched_by_labels_that_it_may_not_see(name):
    train = examples(200)
    sees = np.arange(200) % 2 != np.arange(2)[:, None]
    flipped = replace(train, labels=np.where(sees[0], train.labels, 1 - train.labels))
    before, after = (
        encode(fit(name, rows, sees=sees)[0], train.inputs)[0] for rows in (train, flipped)
    )
    assert (before[0] == after[0]).all()
    assert (before[1] != after[1]).any()


@pytest.mark.parametrize("name", ["auto", "recontab"])
def test_unlabelled_rows_are_trained_on(name):
    train = examples(200)
    train.labels[40:] = np.nan
    assert all(check["train_reconstruction"] > 0 for check in fit(name, train)[1].checks)


def test_a_label_that_hangs_on_pairs_of_categories_needs_the_crosses():
    rng = np.random.default_rng(0)
    pairs, truth = rng.integers(2, 302, (1200, 2), np.int32), rng.integers(0, 2, 1200)

    def drawn(n):
        picks = rng.integers(0, 1200, n)
        inputs = Inputs(np.empty((n, 0), np.float32), pairs[picks], (302, 302), ())
        return Examples(inputs, truth[picks].astype(float), np.ones(n))

    train, new = drawn(5000), drawn(1000)
    margins = (encode(fit("auto", train, max_crosses=n)[0], new.inputs)[1] for n in (0, 1))
    without, crossed = (((found[0, :, 0] > 0) == new.labels).mean() for found in margins)
    assert crossed > max(without + 0.1, 0.9)


def test_early_stopping_keeps_the_best_weights_and_a_refit_can_repeat_it():
    train, validation = examples(100), examples(200, seed=1)
    train.labels[::3] = 1 - train.labels[::3]
    encoder, trace = fit("auto", train, validation=validation, epochs=150, patience=3)
    losses = [check["validation_loss"] for check in trace.checks]
    assert trace.kept == [np.argmin(losses) + 1] == [len(losses) - 2]  # two rises end it at once
    again, _ = fit("auto", train, Options(stop_at=trace.kept), epochs=150)
    assert (encode(again, validation.inputs)[0] == encode(encoder, validation.inputs)[0]).all()


def test_a_time_budget_ends_an_endless_schedule():
    _, trace = fit("recontab", examples(100), Options(time_budget=0.3), epochs=10**8)
    assert trace.cut_short


def test_ten_thousand_columns_fold_into_few_tokens():
    encoder, _ = fit("recontab", examples(20, width=10_000), epochs=1)
    assert len(encoder.slots) == 24
    assert sorted(encoder.slots[encoder.slot_used > 0].tolist()) == list(range(10_000))
    assert token_slots(np.array([0, 1, 1, 1, 2]), 24).tolist() == [
        [0, -1, -1],
        [1, 2, 3],
        [4, -1, -1],
    ]


def test_the_embedding_is_half_the_input():
    assert encode(fit("recontab", examples(20, width=14))[0], examples(3, width=14).inputs)[
        0
    ].shape == (1, 3, 7)


def test_corruption_swaps_whole_columns_for_their_own_values():
    generator, columns = torch.Generator().manual_seed(0), torch.tensor([0, 0, *range(1, 10)])
    pool = 100.0 * torch.arange(1, 51)[:, None] + columns
    chosen = corruption.choose_columns((2, 40), 10, 0.3, generator)
    found = corruption.resample(
        -torch.ones(2, 40, 11), corruption.draw_donors(chosen, 50, generator), pool, columns
    )
    assert ((found[..., 1:] > 0).sum(-1) == 3).all()
    assert ((found < 0) | (found % 100 == columns)).all()
    assert (found[..., 0] == found[..., 1]).all()


def test_alignment_brings_rotated_members_together():
    rng, inputs = np.random.default_rng(0), examples(300).inputs
    common = np.sin(inputs.numbers @ rng.normal(size=(6, 10)))
    hidden = np.stack([common @ np.linalg.qr(rng.normal(size=(10, 10)))[0] + m for m in range(3)])
    margins = np.stack([common[:, :1]] * 3)
    given = (torch.tensor(values, dtype=torch.float32) for values in (hidden, margins))
    aligned = Alignment.shared(hidden, margins, inputs, 4, seed=0).apply(*given).numpy()
    assert aligned[0] == pytest.approx(aligned[2], abs=1e-4)
    assert aligned[1, :, 0] == pytest.approx(common[:, 0], abs=1e-6)
    assert np.linalg.matrix_rank(aligned[1], tol=0.1) == 4


@pytest.mark.parametrize("size", [(2, 8, 30), (2, 30, 8), (2, 4, 300), (2, 300, 4)])
def test_muon_evens_out_singular_values(size):
    left, _, right = torch.linalg.svd(
        torch.randn(size, generator=torch.Generator().manual_seed(0)), full_matrices=False
    )
    matrices = left * torch.logspace(2, 0.5, left.shape[2]) @ right
    values = torch.linalg.svdvals(orthogonalise(matrices).float())
    assert 0.2 < values.min() < values.max() < 1.4
