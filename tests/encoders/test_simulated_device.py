"""A simulation of a GPU, which fails if a tensor is left on the CPU.

torch's ``meta`` device holds shapes and no numbers, so this shows nothing about results or speed.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from latentab.encoders import encoder_class
from latentab.encoders.training.loop import Options, encode
from networks import every_encoder, examples, fit

aten = torch.ops.aten


class Strict(TorchDispatchMode):
    """Refuses what CUDA refuses, and answers with ones where a number is read from the device."""

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        named = named or {}
        tensors = [t for t in tree_leaves((arguments, named)) if isinstance(t, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*arguments, **named)
        first = arguments[0]
        if operation is aten._local_scalar_dense.default:
            return 1
        if (
            operation.overloadpacket in (aten._to_copy, aten.to)
            and str(named.get("device")) == "cpu"
        ):
            return torch.ones(first.shape, dtype=first.dtype)
        if operation is aten.index.Tensor and any(t.dtype == torch.bool for t in tensors[1:]):
            return first
        if operation is not aten.copy_.default and any(t.is_cpu and t.dim() for t in tensors):
            raise RuntimeError(f"{operation} was given tensors on two devices")
        return None if "_fused_" in str(operation) else operation(*arguments, **named)


@pytest.fixture
def simulated(monkeypatch):
    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

        def __init__(self, device="cpu"):
            self.claimed = torch.device(device)

        device = property(lambda self: self.claimed)

    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **named: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind=None: False)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    with Strict():
        yield Options(device="meta")


@every_encoder
def test_training_and_encoding_keep_every_tensor_on_the_device(name, simulated):
    train = examples(40)
    train = replace(train, labels=np.where(np.arange(40) < 15, train.labels, np.nan))
    encoder, _ = fit(name, train, simulated, validation=examples(9), epochs=1, batch_size=64)
    assert encode(encoder, train.inputs)[0].shape[:2] == (1, 40)
    weights = encoder.input_weights(train.inputs)
    assert weights is None or weights.is_meta


def test_the_simulation_finds_a_tensor_that_was_left_behind(simulated, monkeypatch):
    kind = encoder_class("vime")
    monkeypatch.setattr(kind, "standardised", lambda self, x: x - torch.zeros(x.shape[-1]))
    with pytest.raises(RuntimeError, match="two devices"):
        fit("vime", examples(40), simulated)
