"""Choosing a device and running short of its memory. Tests marked ``on_gpu`` skip without one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from latentab.base.errors import InputError
from latentab.encoders import devices, encoder_class
from latentab.encoders.supervised import SupervisedSettings
from latentab.encoders.training.fine_tuning import fine_tune
from latentab.encoders.training.loop import Options, encode
from networks import every_encoder, examples, fit

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
GRAPHED, PLAIN = Options(device="cuda", cuda_graphs=True), Options(device="cuda")


def losses_of(trace):
    return [check["train_loss"] for check in trace.checks]


def test_a_card_that_the_build_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*arguments, **named):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.choose_device("auto").type == "cpu"
    assert "(CUDA error: no kernel image is available)" in caplog.text
    with pytest.raises(InputError, match="older CUDA"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("capability", "native"), [((6, 0), False), ((7, 5), False), ((8, 0), True)]
)
def test_the_precision_follows_the_cards_capability(monkeypatch, capability, native):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch, "autocast", lambda kind, dtype, enabled: (dtype, enabled))
    found = devices.training_precision(torch.device("cuda"))
    assert found == ((torch.bfloat16, True) if native else (None, False))


def test_every_pass_halves_its_batch_when_memory_runs_out(monkeypatch):
    kind, room, train, rows = encoder_class("auto"), 40, examples(300), examples(200, seed=1)
    roomy, roomy_trace = fit("auto", train, validation=rows, batch_size=32)
    expected, run = encode(roomy, rows.inputs)[0], kind._run

    def cramped(self, features, generator):
        if features[0].shape[1] > room:
            raise torch.OutOfMemoryError
        return run(self, features, generator)

    monkeypatch.setattr(kind, "_run", cramped)
    encoder, trace = fit("auto", train, validation=rows, batch_size=128)
    assert (encoder.settings.batch_size, trace.n_halvings) == (32, 2)
    assert trace.checks[-1] == pytest.approx(roomy_trace.checks[-1], rel=0.02)
    assert encode(roomy, rows.inputs)[0] == pytest.approx(expected, abs=1e-5)
    settings = SupervisedSettings(epochs=1, batch_size=64)
    assert fine_tune(encoder, settings, 2, train, rows, (0,), Options())[1].n_halvings == 1
    room = 1
    with pytest.raises(InputError, match="memory-budget"):
        fit("auto", train)


@on_gpu
def test_auto_chooses_the_gpu():
    assert devices.choose_device("auto").type == "cuda"


@on_gpu
@every_encoder
@pytest.mark.parametrize("n_labelled", [600, 150])
def test_a_cuda_graph_trains_as_plain_steps_do(name, n_labelled):
    train = examples(600)
    train.labels[n_labelled:] = np.nan
    sees = np.arange(600) % 3 != np.arange(3)[:, None]
    graphed, plain = (
        losses_of(fit(name, train, options, sees, epochs=10, batch_size=32)[1])
        for options in (GRAPHED, PLAIN)
    )
    assert graphed[-1] < 0.95 * graphed[0]
    assert graphed == pytest.approx(plain, rel=0.05, abs=0.02)


@on_gpu
@every_encoder
def test_it_learns_on_a_card_without_bfloat16(name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 0))
    found = losses_of(fit(name, examples(600), GRAPHED, epochs=10, batch_size=32)[1])
    assert found[-1] < 0.95 * found[0]


@on_gpu
@pytest.mark.parametrize("name", ["auto", "recontab"])
@pytest.mark.parametrize(
    ("first", "then"), [(GRAPHED, GRAPHED), (GRAPHED, Options()), (Options(), GRAPHED)]
)
def test_a_checkpoint_resumes_on_either_device(name, first, then, tmp_path):
    def interrupt(share):
        raise KeyboardInterrupt

    train, path = examples(600), tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        fit(name, train, replace(first, checkpoint=path, on_progress=interrupt), epochs=10)
    _, trace = fit(name, train, replace(then, checkpoint=path), epochs=10)
    assert trace.resumed_at > 0
    assert losses_of(trace)[-1] < 0.95 * losses_of(trace)[0]


@on_gpu
def test_two_threads_can_train_at_once():
    def last_loss(seed):
        options = replace(GRAPHED, seed=seed)
        return losses_of(fit("auto", examples(600), options, epochs=10 + seed)[1])[-1]

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(last_loss, range(12))) < 0.3


@on_gpu
@pytest.mark.parametrize("options", [GRAPHED, PLAIN])
def test_a_real_shortage_of_gpu_memory_halves_the_batch(options):
    train = examples(40_000, width=24)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 500e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        encoder, trace = fit("recontab", train, options, validation=train, batch_size=16_384)
        assert np.isfinite(encode(encoder, train.inputs)[0]).all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert trace.n_halvings > 0
