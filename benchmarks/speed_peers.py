"""One timed training run of a peer, in the peers' environment. speed_training.py calls this."""

import json
import sys
import time
from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer


class Stopwatch(Callback):
    """Times the training steps alone, and notes when each validation loss was reached."""

    def __init__(self) -> None:
        self.started = self.epoch_started = self.stepped = time.perf_counter()
        self.epochs: list[float] = []
        self.curve: list[tuple[float, float]] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self.epoch_started = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.stepped = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self.epochs.append(self.stepped - self.epoch_started)
        if "valid_loss" in trainer.callback_metrics:
            loss = float(trainer.callback_metrics["valid_loss"])
            self.curve.append((time.perf_counter() - self.started, loss))


def pytorch_tabular(table: pd.DataFrame, case: dict[str, Any]) -> Stopwatch:
    from pytorch_tabular import TabularModel, config, models

    task = "regression" if case["regression"] else "classification"
    trainer = {"accelerator": "cpu", "progress_bar": "none", "seed": case["seed"]}
    if case["model"] == "default":
        model = models.CategoryEmbeddingModelConfig(task=task)
    else:
        trainer |= {"batch_size": case["batch_size"], "max_epochs": case["epochs"]}
        trainer |= {"early_stopping": None, "checkpoints": None, "load_best": False}
        model = models.CategoryEmbeddingModelConfig(task=task, layers="256-128")
    if case["model"] == "transformer":
        model = models.FTTransformerConfig(
            task=task,
            input_embed_dim=16,
            num_heads=2,
            transformer_head_dim=8,
            num_attn_blocks=3,
            ff_hidden_multiplier=2,
            transformer_activation="ReLU",
            attn_feature_importance=False,
            attn_dropout=0,
            add_norm_dropout=0,
            ff_dropout=0,
        )
    numbers, categories = (list(table.filter(like=kind)) for kind in ("number", "category"))
    table[categories] = table[categories].astype(str)
    data = config.DataConfig(["label"], numbers, categories, pin_memory=False)
    peer = TabularModel(
        data_config=data,
        model_config=model,
        optimizer_config=config.OptimizerConfig(),
        trainer_config=config.TrainerConfig(**trainer),
        verbose=False,
    )
    train, validation = (table[table["split"] == code].copy() for code in (0, 1))
    peer.fit(train, validation, callbacks=[watch := Stopwatch()], seed=case["seed"])
    return watch


def switchtab(table: pd.DataFrame, case: dict[str, Any]) -> Stopwatch:
    from ts3l.pl_modules import SwitchTabLightning
    from ts3l.utils import TS3LDataModule, backbone_utils, embedding_utils, switchtab_utils

    numbers, categories = (list(table.filter(like=kind)) for kind in ("number", "category"))
    table[numbers] = (table[numbers] - table[numbers].mean()) / table[numbers].std()
    config = switchtab_utils.SwitchTabConfig(
        task="classification",
        loss_fn="CrossEntropyLoss",
        output_dim=2,
        embedding_config=embedding_utils.FTEmbeddingConfig(
            input_dim=len(numbers) + len(categories),
            emb_dim=16,
            cont_nums=len(numbers),
            cat_cardinality=list(table[categories].max() + 1),
            required_token_dim=2,
        ),
        backbone_config=backbone_utils.TransformerBackboneConfig(
            d_model=16, hidden_dim=16, encoder_depth=3, n_head=2, dropout_rate=0
        ),
    )
    train, validation = (
        switchtab_utils.SwitchTabDataset(
            rows[numbers + categories],
            rows["label"].to_numpy(),
            config,
            continuous_cols=numbers,
            category_cols=categories,
        )
        for rows in (table[table["split"] == 0], table[table["split"] == 1][:256])
    )
    pairs = switchtab_utils.SwitchTabFirstPhaseCollateFN()
    data = TS3LDataModule(train, validation, case["batch_size"], "random", pairs, pairs, n_jobs=0)
    Trainer(
        accelerator="cpu",
        max_epochs=case["epochs"],
        callbacks=[watch := Stopwatch()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(SwitchTabLightning(config), data)
    return watch


if __name__ == "__main__":
    case = json.loads(sys.argv[2])
    fit = switchtab if case["model"] == "switchtab" else pytorch_tabular
    watch = fit(pd.read_parquet(sys.argv[1]), case)
    print("\n" + json.dumps({"epochs": watch.epochs, "curve": watch.curve}))
