"""A trained encoder, ready to embed rows.

Cross-fitting trains one copy of the encoder, called a member, for each fold. A linear map for each
member makes their outputs comparable, so that they can fill the same columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import TypeAdapter

from latentab import formats
from latentab.base.errors import InputError
from latentab.config import Learning
from latentab.config.fields import parse
from latentab.data.rows import Rows
from latentab.encoders import encoder_class
from latentab.encoders.alignment import Alignment
from latentab.encoders.base import Encoder, Shape
from latentab.encoders.devices import choose_device
from latentab.encoders.inputs import Examples, Inputs
from latentab.encoders.training.loop import Options, Trace, encode, fit_encoder
from latentab.learned.folds import FoldPlan, is_cross_fitted, out_of_fold, uses_labels
from latentab.models.threads import limited_threads
from latentab.runtime.budget import within

_DESCRIPTION, _WEIGHTS = "network.json", "network.safetensors"
NETWORK_FILES = (_DESCRIPTION, _WEIGHTS)
_MAX_ALIGNMENT_ROWS = 20_000
# The networks' share of the time, where the trees behind the scores come after them.
_BESIDE_TREES = 0.55


def encoder_settings(config: Learning) -> Any:
    """Return the chosen encoder's settings: its preset, overridden by the ``pretrain`` section."""
    kind = encoder_class(config.encoder)
    if kind.needs_labels and config.target is None:
        raise InputError(f"the {config.encoder} encoder learns from labels, so it needs --target.")
    preset = kind.presets.get(str(config.pretrain.get("preset")), {})
    return parse(kind.Settings, {**preset, **config.pretrain}, "pretrain")


def label_scaling(rows: Rows) -> tuple[float, float]:
    """Return the mean and standard deviation of a numeric target, or 0 and 1 for classes."""
    if rows.target is None or rows.target.classes:
        return 0, 1
    known = rows.fit_labels[rows.labelled]
    return float(known.mean()), float(known.std()) or 1.0


def labelled_examples(rows: Rows, inputs: Inputs, mean: float, scale: float) -> Examples:
    labels = np.where(rows.labelled, (rows.fit_labels - mean) / scale, np.nan)
    return Examples(inputs, labels, rows.weights / rows.weights[rows.labelled].mean())


@dataclass(frozen=True)
class Network:
    name: str
    encoder: Encoder
    alignment: Alignment | None
    """None if the encoder's output is the embedding, with no further map."""
    serving: tuple[int, ...]
    """The members whose mean embeds a row that is in no fold."""
    label_mean: float
    label_scale: float

    @property
    def size(self) -> int:
        return self.encoder.settings.embedding_size

    @classmethod
    @limited_threads()
    def fit(
        cls,
        train: tuple[Rows, Inputs],
        validation: tuple[Rows, Inputs] | None,
        plan: FoldPlan,
        config: Learning,
        stop_at: Sequence[int] | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
        settings: Any = None,
        start: Callable[[Encoder], None] = lambda encoder: None,
        checkpoint: Path | None = None,
    ) -> tuple[Self, Trace]:
        """Train the members. Without ``validation``, ``stop_at`` says where each one stops.

        ``settings`` replace those of the config, and ``start`` sets the initial weights.
        """
        rows, inputs = train
        n_classes = len(rows.target.classes) if rows.target and uses_labels(config) else None
        mean, scale = (0, 1) if n_classes is None else label_scaling(rows)

        def examples(rows: Rows, inputs: Inputs) -> Examples:
            if n_classes is None:
                return Examples(inputs, np.full(len(rows), np.nan), rows.weights)
            return labelled_examples(rows, inputs, mean, scale)

        device = str(choose_device(config.device))
        encoder, trace = fit_encoder(
            encoder_class(config.encoder),
            settings or encoder_settings(config),
            n_classes,
            examples(*train),
            validation and examples(*validation),
            plan.members,
            Options(
                config.seed,
                device,
                within(config.time_budget, _BESIDE_TREES if is_cross_fitted(config) else 0.9),
                stop_at,
                on_progress,
                start,
                checkpoint,
                config.cuda_graphs,
                config.compile,
            ),
        )
        alignment = _align(encoder, inputs, config.seed)
        return cls(config.encoder, encoder, alignment, plan.members.serving, mean, scale), trace

    @limited_threads()
    def run(self, inputs: Inputs, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the embedding and the predicted logits or values, out of fold where possible."""
        embedding = np.empty((len(inputs), self.size), np.float32)
        margins = np.empty((len(inputs), self.encoder.shape.n_outputs))
        for start in range(0, len(inputs), 8192):
            part = slice(start, start + 8192)
            aligned, each = encode(self.encoder, inputs[part], self.alignment)
            embedding[part] = out_of_fold(aligned, folds[part], self.serving)
            margins[part] = out_of_fold(each, folds[part], self.serving)
        return embedding, margins * self.label_scale + self.label_mean

    def save(self, folder: Path) -> None:
        tensors = {
            f"encoder.{key}": value.cpu() for key, value in self.encoder.state_dict().items()
        }
        if self.alignment:
            tensors |= {
                f"alignment.{k}": torch.tensor(v) for k, v in asdict(self.alignment).items()
            }
        packed = {key: value.contiguous() for key, value in tensors.items()}
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(packed))
        description = {
            "name": self.name,
            "settings": asdict(self.encoder.settings),
            "shape": asdict(self.encoder.shape),
            "serving": self.serving,
            "label_mean": self.label_mean,
            "label_scale": self.label_scale,
        }
        formats.write("network", folder / _DESCRIPTION, **description)

    @classmethod
    def load(cls, folder: Path, device: str = "cpu") -> Self | None:
        """Return None if the folder holds no network."""
        if not (folder / _DESCRIPTION).exists():
            return None
        stored = formats.read("network", folder / _DESCRIPTION)
        parts: dict[str, dict[str, torch.Tensor]] = {"encoder": {}, "alignment": {}}
        for key, tensor in safetensors.torch.load_file(folder / _WEIGHTS).items():
            part, _, name = key.partition(".")
            parts[part][name] = tensor
        kind = encoder_class(stored["name"])
        shape = TypeAdapter(Shape).validate_python(stored["shape"])
        encoder = kind(kind.Settings(**stored["settings"]), shape, torch.Generator())
        encoder.load_state_dict(parts["encoder"])
        maps = {name: tensor.numpy() for name, tensor in parts["alignment"].items()}
        return cls(
            stored["name"],
            encoder.requires_grad_(False).to(device),
            Alignment(**maps) if maps else None,
            tuple(stored["serving"]),
            stored["label_mean"],
            stored["label_scale"],
        )


def _align(encoder: Encoder, inputs: Inputs, seed: int) -> Alignment | None:
    if encoder.publishes_vectors:
        return None
    sample = inputs[np.random.default_rng(seed).permutation(len(inputs))[:_MAX_ALIGNMENT_ROWS]]
    (hidden, margins), size = encode(encoder, sample), encoder.settings.embedding_size
    if blocks := encoder.blocks():
        return Alignment.by_blocks(hidden, blocks, size)
    if len(hidden) > 1:
        return Alignment.shared(hidden, margins, sample, size, seed)
    return None if hidden.shape[2] == size else Alignment.principal(hidden, margins, size)
