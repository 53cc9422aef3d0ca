"""Table 2 of the ReConTab paper, made by ``latentab sweep``: the fine-tuned score by corruption."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Record, parser_for, run_cases
from paper import add_data_options, chosen_tables, load
from paper_figures import RATIOS


def measure(folder: Path, volkert: Path | None, case: Record) -> Record:
    settings = {"encoder": "recontab", "cross_fit.enabled": False, "models": "fine-tuned"}
    # The sweep's verdict is not used here, so its trees are brief and it does not cross-validate.
    settings |= {"evaluation.small_table_rows": 0, "boosting.max_rounds": 1}
    rows, _, config = load(folder, volkert, case, settings)
    with tempfile.TemporaryDirectory() as scratch:
        rows.frame.write_parquet(data := f"{scratch}/{case['table']}.parquet")
        Path(file := f"{scratch}/run.yaml").write_text(
            json.dumps(config.model_dump(mode="json") | {"data": data})
        )
        vary = "pretrain.corruption_ratio=" + ",".join(map(str, RATIOS))
        command = [
            sys.executable,
            "-m",
            "latentab",
            "sweep",
            file,
            "--vary",
            vary,
            "--home",
            scratch,
            "--json",
        ]
        summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[
            "summary"
        ]
    return {
        split: [point["scores"]["fine-tuned on embedding"][split] for point in summary]
        for split in ("validation", "test")
    } | {"epochs": [point["epochs"] for point in summary]}


def main() -> None:
    parser = parser_for(__doc__, [0], "corruption.jsonl")
    add_data_options(parser)
    options = parser.parse_args()
    cases = [
        {"table": table, "seed": seed} for seed in options.seeds for table in chosen_tables(options)
    ]
    run_cases(partial(measure, options.data, options.volkert), cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
