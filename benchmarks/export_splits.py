"""Write the lift benchmark's rows and splits as Parquet, for the peers' environment to read."""

import argparse
from pathlib import Path

import polars as pl
from harness import REPORTED_SEEDS, TABLES
from tables import load_table

from latentab.data.split import TRAIN
from latentab.preprocessing.columns import Columns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its tables")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        for seed in REPORTED_SEEDS:
            rows, split, config = load_table(options.data, name, seed, {})
            # The same numbers, date parts and categories that latentab's own models are given.
            typed = Columns.fit(rows.frame.filter(split == TRAIN), config).transform(rows.frame)
            columns = {f"number_{i}": values for i, values in enumerate(typed.numbers.T)}
            columns |= {f"category_{i}": values for i, values in enumerate(typed.codes.T)}
            table = pl.DataFrame({**columns, "label": rows.labels, "split": split})
            table.with_columns(task=pl.lit(config.task)).write_parquet(
                options.out / f"{name}-{seed}.parquet"
            )


if __name__ == "__main__":
    main()
