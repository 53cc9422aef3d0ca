"""Other tools on the lift benchmark's splits. Run it in the environment of peers.txt."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import REPORTED_SEEDS, RESULTS, Record, error, parser_for, read_results, run_cases

REALMLP_EPOCHS = 64
AUTOGLUON_SECONDS = 60


class Problem(NamedTuple):
    case: Record
    task: str
    x: list[pd.DataFrame]
    """Training, validation and test rows."""
    y: list[np.ndarray]
    """Training and validation labels."""


def tuned_lightgbm(problem: Problem) -> np.ndarray:
    """Optuna's TPE from latentab's own settings, for as long as latentab's run took."""
    import lightgbm
    import optuna

    ours = {"table": problem.case["table"], "seed": problem.case["seed"], "labels": 1.0, "set": []}
    [seconds] = [r["seconds"] for r in read_results(RESULTS / "lift.jsonl") if r["case"] == ours]
    deadline, tried = time.process_time() + seconds, []
    start = {
        "learning_rate": (0.05, 0.01, 0.15),
        "num_leaves": (31, 4, 256),
        "min_data_in_leaf": (20, 2, 200),
        "feature_fraction": (0.8, 0.3, 1.0),
        "bagging_fraction": (0.8, 0.5, 1.0),
        "lambda_l2": (1e-3, 1e-3, 30.0),
        "cat_smooth": (10.0, 1.0, 100.0),
        "min_data_per_group": (100, 2, 200),
    }

    def objective(trial: optuna.Trial) -> float:
        parameters: dict[str, Any] = {
            name: (trial.suggest_int if isinstance(low, int) else trial.suggest_float)(
                name, low, high, log=True
            )
            for name, (_, low, high) in start.items()
        }
        parameters |= {"objective": problem.task, "bagging_freq": 1, "verbosity": -1}
        parameters |= {"seed": problem.case["seed"], "force_col_wise": True}
        train = lightgbm.Dataset(problem.x[0], problem.y[0])
        validation = train.create_valid(problem.x[1], problem.y[1])
        stopping = lightgbm.early_stopping(50, verbose=False)
        booster = lightgbm.train(parameters, train, 3000, [validation], callbacks=[stopping])
        tried.append((error(problem.task, problem.y[1], booster.predict(problem.x[1])), booster))
        return tried[-1][0]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=problem.case["seed"]))
    study.enqueue_trial({name: first for name, (first, _, _) in start.items()})
    while time.process_time() < deadline:
        study.optimize(objective, n_trials=1)
    return min(tried, key=lambda pair: pair[0])[1].predict(problem.x[2])


def realmlp(problem: Problem) -> np.ndarray:
    """Its tuned defaults at a quarter of their 256 epochs, with the settings advised for AUROC."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    medians = problem.x[0].median(numeric_only=True)
    train, validation, test = (x.fillna(medians) for x in problem.x)
    settings = {"n_epochs": REALMLP_EPOCHS, "n_threads": 1, "random_state": problem.case["seed"]}
    if problem.task == "regression":
        model = RealMLP_TD_Regressor(**settings).fit(train, problem.y[0], validation, problem.y[1])
        return model.predict(test)
    model = RealMLP_TD_Classifier(**settings, val_metric_name="cross_entropy", use_ls=False)
    return model.fit(train, problem.y[0], validation, problem.y[1]).predict_proba(test)[:, 1]


def autogluon(problem: Problem) -> np.ndarray:
    """Its default preset, stopping and ensembling on our validation rows."""
    from autogluon.tabular import TabularPredictor

    train, validation = (x.assign(label=y) for x, y in zip(problem.x, problem.y, strict=False))
    metric = "roc_auc" if problem.task == "binary" else "rmse"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor("label", problem.task, metric, path=folder, verbosity=0)
        model.fit(train, validation, time_limit=AUTOGLUON_SECONDS, num_cpus=1)
        found = (
            model.predict_proba(problem.x[2])[1]
            if model.can_predict_proba
            else model.predict(problem.x[2])
        )
    return found.to_numpy()


PEERS = {peer.__name__: peer for peer in (realmlp, autogluon, tuned_lightgbm)}


def measure(folder: Path, case: Record) -> Record:
    warnings.simplefilter("ignore")
    table = pd.read_parquet(folder / "{table}-{seed}.parquet".format(**case))
    task, split, labels = table.pop("task")[0], table.pop("split"), table.pop("label").to_numpy()
    labels = labels if task == "regression" else labels.astype(int)
    table = table.astype({name: "category" for name in table if name.startswith("category")})
    x, y = [table[split == code] for code in range(3)], [labels[split == code] for code in range(3)]
    started = time.process_time()
    predictions = PEERS[case["peer"]](Problem(case, task, x, y[:2]))
    return {
        "seconds": round(time.process_time() - started, 1),
        "error": error(task, y[2], predictions),
    }


def main() -> None:
    parser = parser_for(__doc__, REPORTED_SEEDS, "peers.jsonl")
    parser.add_argument("splits", type=Path, help="the folder that export_splits.py wrote")
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=list(PEERS))
    options = parser.parse_args()
    cases = [
        {"peer": peer, "table": table, "seed": seed}
        for peer in options.peers
        for seed in (options.seeds[:1] if peer == "autogluon" else options.seeds)
        for table in options.tables
    ]
    run_cases(partial(measure, options.splits), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
