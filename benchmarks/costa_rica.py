"""Household macro-F1 on Costa Rica, with and without pretraining on members, fold by fold."""

from functools import partial
from itertools import islice
from pathlib import Path

from harness import Record, parser_for, run_cases
from tables import load_example

from latentab.evaluation.cross_validation import fit_and_compare, fold_splits
from latentab.learned.fitting import Aids

N_FOLDS, N_REPEATS = 5, 2


def measure(data: Path, case: Record) -> Record:
    settings = {"seed": case["seed"], "evaluation.folds": N_FOLDS, "evaluation.repeats": N_REPEATS}
    rows, members, config = load_example("costa-rica", data, settings)
    split, seeded = next(islice(fold_splits(rows, config), case["fold"], None))
    _, comparison = fit_and_compare(rows, split, seeded, Aids(members if case["members"] else None))
    scores = {
        f"{t.predictor.candidate.model} on {t.predictor.candidate.features}": t.test["macro_f1"]
        for t in comparison.trials
    }
    return {
        "test": scores
        | {key: getattr(comparison, key).test["macro_f1"] for key in ("champion", "best_raw")}
    }


def main() -> None:
    parser = parser_for(__doc__, [0], "costa_rica.jsonl")
    parser.add_argument("data", type=Path, help="a folder with costa_rica.parquet")
    options = parser.parse_args()
    cases = [
        {"seed": seed, "fold": fold, "members": members}
        for seed in options.seeds
        for fold in range(N_FOLDS * N_REPEATS)
        for members in (False, True)
    ]
    run_cases(
        partial(measure, options.data / "costa_rica.parquet"), cases, options.out, options.jobs
    )


if __name__ == "__main__":
    main()
