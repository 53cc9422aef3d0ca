"""The ``fine-tuned`` model: a copy of the encoder, trained further under a linear head."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch

from latentab import formats
from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.encoders.devices import choose_device
from latentab.encoders.inputs import Inputs
from latentab.encoders.supervised import SupervisedSettings
from latentab.encoders.training.fine_tuning import FineTuned, fine_tune
from latentab.encoders.training.loop import Options, encode
from latentab.learned.network import Network, label_scaling, labelled_examples
from latentab.runtime.budget import within

_DESCRIPTION, _WEIGHTS = "tuned.json", "tuned.safetensors"


@dataclass(frozen=True)
class TunedNetwork:
    module: FineTuned
    serving: tuple[int, ...]
    label_mean: float
    label_scale: float
    kept_checks: list[int]
    n_rounds: int
    """The number of epochs that it was trained for."""

    @classmethod
    def fit(
        cls,
        network: Network,
        train: tuple[Rows, Inputs],
        validation: tuple[Rows, Inputs] | None,
        config: Learning,
        stop_at: list[int] | None = None,
    ) -> Self:
        assert train[0].target is not None
        scaling, device = label_scaling(train[0]), str(choose_device(config.device))
        module, trace = fine_tune(
            network.encoder,
            SupervisedSettings(**config.fine_tune.model_dump()),
            len(train[0].target.classes),
            labelled_examples(*train, *scaling),
            validation and labelled_examples(*validation, *scaling),
            network.serving,
            Options(
                config.seed,
                device,
                within(config.time_budget),
                stop_at,
                cuda_graphs=config.cuda_graphs,
            ),
        )
        return cls(module, network.serving, *scaling, trace.kept, round(trace.checks[-1]["epoch"]))

    def margins(self, inputs: Inputs) -> np.ndarray:
        if not len(inputs):
            return np.empty((0, self.module.shape.n_outputs))
        each = encode(self.module, inputs)[1][list(self.serving)]
        return each.mean(axis=0, dtype=np.float64) * self.label_scale + self.label_mean

    def save(self, folder: Path) -> None:
        tensors = {key: value.cpu().contiguous() for key, value in self.module.state_dict().items()}
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(tensors))
        fields = {key: value for key, value in vars(self).items() if key != "module"}
        description = {
            "n_classes": self.module.shape.n_classes,
            **fields,
        }
        formats.write("tuned network", folder / _DESCRIPTION, **description)

    @classmethod
    def load(cls, folder: Path, network: Network) -> Self:
        stored = formats.read("tuned network", folder / _DESCRIPTION)
        tensors = safetensors.torch.load_file(folder / _WEIGHTS)
        width = tensors["centres"].shape[2]
        module = FineTuned(SupervisedSettings(), network.encoder, stored.pop("n_classes"), width)
        module.load_state_dict(tensors)
        module.requires_grad_(False).to(next(network.encoder.parameters()).device)
        return cls(module, **{**stored, "serving": tuple(stored["serving"])})
