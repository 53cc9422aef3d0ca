"""TabNet: pytorch-tabnet's network, with that package's default sizes and optimiser.

Its own ``fit`` cannot weight rows' losses, refuses a class that only validation rows have, and
trips over small batches. So the loop is here.
"""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from pytorch_tabnet.tab_network import TabNetNoEmbeddings

from latentab.data.target import Target
from latentab.encoders.losses import label_loss
from latentab.models.base import ArrayModel, Boosting, Matrix, Sample
from latentab.models.dense import fit_dense, to_dense
from latentab.models.epochs import best_epoch, label_scaling

_RATE, _SPARSITY, _BATCH_SIZE = 0.02, 1e-3, 1024
_STATE = "network."
_SIZES = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared")


class TabNet(ArrayModel):
    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        return {name: name for name in (*_SIZES, "learning_rate", "lambda_sparse")}

    @classmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        dense, (mean, scale) = fit_dense(train.matrix), label_scaling(train, target)
        x = torch.from_numpy(to_dense(train.matrix, dense))
        labels, weights = (
            torch.tensor(values, dtype=torch.float32)
            for values in ((train.labels - mean) / scale, train.unit_weights)
        )
        own = boosting.own
        sizes = {name: own[name] for name in _SIZES if name in own}
        network = _network(x.shape[1], target.n_outputs, boosting.seed, sizes)
        optimiser = torch.optim.Adam(network.parameters(), own.get("learning_rate", _RATE))
        generator = torch.Generator().manual_seed(boosting.seed)
        # Batch norm's running means need several steps an epoch to keep up with the weights.
        n_steps = max(math.ceil(len(x) / _BATCH_SIZE), min(len(x) // 64, 8))

        def train_an_epoch() -> dict[str, torch.Tensor]:
            network.train()
            for rows in torch.randperm(len(x), generator=generator).tensor_split(n_steps):
                margins, entropy = network(x[rows])
                loss = label_loss(margins, labels[rows], weights[rows], len(target.classes))
                optimiser.zero_grad()
                (loss - own.get("lambda_sparse", _SPARSITY) * entropy).backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
                optimiser.step()
            return copy.deepcopy(network.state_dict())

        state, n_epochs = best_epoch(
            train_an_epoch,
            lambda rows, _: _margins(network, rows) * scale + mean,
            (to_dense(validation.matrix, dense), validation) if validation else None,
            target,
            n_steps,
            boosting,
        )
        stored = {_STATE + name: tensor.numpy() for name, tensor in state.items()} | sizes
        return cls(
            **stored, **dense, mean=mean, scale=scale, n_outputs=target.n_outputs, n_rounds=n_epochs
        )

    def margins(self, matrix: Matrix) -> np.ndarray:
        arrays, x = self.arrays, to_dense(matrix, self.arrays)
        if not len(x):
            return np.empty((0, int(arrays["n_outputs"])))
        sizes = {name: arrays[name].item() for name in _SIZES if name in arrays}
        network = _network(x.shape[1], int(arrays["n_outputs"]), 0, sizes)
        network.load_state_dict(
            {
                k.removeprefix(_STATE): torch.tensor(v)
                for k, v in arrays.items()
                if k.startswith(_STATE)
            }
        )
        return _margins(network, x) * arrays["scale"] + arrays["mean"]


def _network(n_inputs: int, n_outputs: int, seed: int, sizes: dict[str, Any]) -> torch.nn.Module:
    # Each input is a group of its own. Sparse, since 10,000 inputs would make it 400 MB.
    ones = torch.ones(1, n_inputs, dtype=torch.float32)
    groups = torch.sparse.spdiags(ones, torch.tensor([0]), (n_inputs, n_inputs))
    # The package draws its first weights from torch's global generator.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return TabNetNoEmbeddings(
            n_inputs, n_outputs, group_attention_matrix=groups, **sizes
        ).float()


@torch.no_grad()
def _margins(network: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    parts = [network.eval()(rows)[0] for rows in torch.from_numpy(x).split(8192)]
    return torch.cat(parts).double().numpy()
