"""A thousand seeded faults during writes to a local store and to a bucket.

It uses the S3 server and the checks of the tests, so it needs ``PYTHONPATH=tests``.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from harness import RESULTS, Record, read_results
from pages import markdown
from timing import LATENTAB, run_command

import buckets
import faults
from latentab.places.home import set_library_defaults
from support import QUICK_FLAGS, table

BATCH = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "store_faults.jsonl")
    out = parser.parse_args().out
    set_library_defaults()
    # Whole commands take ten times as long as the store's own writes, so they get a tenth.
    cases = [
        {"store": store, "writes": "store" if seed else "commands", "seed": seed}
        for seed in reversed(range(10))
        for store in ("local", "bucket")
    ]
    done = [record["case"] for record in read_results(out)]
    with tempfile.TemporaryDirectory() as scratch, buckets.s3_server(root := Path(scratch)) as url:
        table().write_parquet(data := root / "shop.parquet")
        roles = ("--target", "y", "--id", "id", "--home", root / "published")
        run_command(*LATENTAB, "run", data, *roles, *QUICK_FLAGS)
        for number, case in enumerate(each for each in cases if each not in done):
            writes = faults.STORE_WRITES if case["writes"] == "store" else faults.COMMANDS
            endpoint, home = url if case["store"] == "bucket" else None, root / f"home-{number}"
            found = faults.inject(home, root / "published", endpoint, writes, BATCH, case["seed"])
            counts = [[*key, n] for key, n in sorted(found.items())]
            with out.open("a") as file:
                file.write(json.dumps({"case": case, "outcomes": counts}) + "\n")
            print(case, flush=True)
    print(results_table(read_results(out)))


def results_table(results: list[Record]) -> str:
    counts = Counter[tuple[str, str, str]]()
    for found in results:
        for fault, outcome, n in found["outcomes"]:
            counts[found["case"]["store"], fault, outcome] += n
    kinds = dict.fromkeys(key[:2] for key in counts)
    rows = [[*kind, *(counts[*kind, outcome] for outcome in ("old", "new"))] for kind in kinds]
    return markdown(["store", "fault", "old rows left", "new rows published"], rows)


if __name__ == "__main__":
    main()
