"""featuretools and getML's FastProp on the history benchmark's rows, cutoffs, logs and lookups.

Each makes columns over all earlier events and over the analyst's window, and the same LightGBM is
fitted on them. Run it in an environment made from history_peers.txt.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from harness import Record, parser_for, run_cases
from history_tables import LARGER, EventSet

# featuretools' default aggregations, and recency.
PRIMITIVES = "sum std max skew min mean count percent_true num_unique mode time_since_last"


def with_lookups(events: EventSet, path: Path, key: str) -> pl.DataFrame:
    """Return a log with its lookups' columns, and with its codes as text."""
    log = pl.read_parquet(path).drop_nulls(key)
    for table, own, is_log in events.tables:
        if not is_log and own in log.columns and own != key:
            log = log.join(pl.read_parquet(table), on=own, how="left")
    return log.with_columns(pl.col("^.*_id$").cast(pl.String))


def by_featuretools(events: EventSet, rows: pl.DataFrame, log: pl.DataFrame, key: str) -> Record:
    import featuretools

    started = time.process_time()
    asked = rows.select(pl.col(key).cast(pl.String), time="cutoff")
    log = log.with_columns(pl.col(pl.Boolean).fill_null(False))
    kinds = {name: "Categorical" for name, dtype in log.schema.items() if dtype == pl.String}
    keys = pl.concat([asked[key], log[key]]).unique().drop_nulls().to_frame().to_pandas()
    tables = featuretools.EntitySet()
    tables.add_dataframe(keys, "entities", index=key, logical_types={key: "Categorical"})
    tables.add_dataframe(
        log.to_pandas(), "log", "event", kinds, make_index=True, time_index="time"
    ).add_relationship("entities", key, "log", key)
    pairs, made = asked.drop_nulls().unique().sort("time", key), asked
    for number, window in enumerate((None, f"{events.window.total_seconds():.0f} seconds")):
        matrix, _ = featuretools.dfs(
            entityset=tables,
            target_dataframe_name="entities",
            cutoff_time=pairs.to_pandas(),
            include_cutoff_time=False,
            training_window=window,
            agg_primitives=PRIMITIVES.split(),
            trans_primitives=[],
            max_depth=1,
        )
        assert list(matrix.index) == pairs[key].to_list()
        columns = pl.from_pandas(matrix).select(pl.all().name.prefix(f"{number}_"))
        made = made.join(pairs.hstack(columns), [key, "time"], "left", maintain_order="left")
    columns = made.drop(key, "time").with_columns(pl.col(pl.Categorical).cast(pl.String))
    return {"columns": columns, "seconds": time.process_time() - started}


def by_getml(events: EventSet, rows: pl.DataFrame, log: pl.DataFrame, key: str) -> Record:
    """Its engine is another process, so this is timed by the clock. It has one thread."""
    import getml

    started, target = time.perf_counter(), rows[events.entry["target"]].rank("dense")
    # getML counts an event at the cutoff itself, so the cutoff is moved back a little.
    asked = rows.select(
        pl.col(key).cast(pl.String),
        time=pl.col("cutoff") - pl.duration(milliseconds=1),
        target=target.cast(pl.Float64),
    )
    roles = {"join_key": [key], "time_stamp": ["time"]}
    others = log.drop(key, "time").schema.items()
    texts = [name for name, dtype in others if dtype == pl.String]
    numbers = [name for name, dtype in others if dtype != pl.String]
    train, every = (
        getml.DataFrame.from_pandas(frame.to_pandas(), name, roles | {"target": ["target"]})
        for name, frame in (("train", asked.filter(rows["split"] == "train")), ("every", asked))
    )
    peripheral = getml.DataFrame.from_pandas(
        log.with_columns(pl.col(numbers).cast(pl.Float64)).to_pandas(),
        "log",
        roles | {"categorical": texts, "numerical": numbers},
    )
    model = getml.data.DataModel(train.to_placeholder("rows"))
    model.add(peripheral.to_placeholder("log"), peripheral.to_placeholder("log"))
    for placeholder, memory in zip(model.log, (None, events.window.total_seconds()), strict=True):
        model.population.join(placeholder, on=key, time_stamps="time", memory=memory)
    learner = getml.feature_learning.FastProp(loss_function="SquareLoss", num_threads=1)
    pipeline = getml.Pipeline(data_model=model, feature_learners=[learner])
    pipeline.fit(train, {"log": peripheral}, check=False)
    values = pipeline.transform(every, {"log": peripheral})
    return {"columns": pl.DataFrame(values), "seconds": time.perf_counter() - started}


@contextmanager
def getml_engine() -> Iterator[None]:
    import getml

    with TemporaryDirectory() as home:
        getml.engine.launch(
            allow_push_notifications=False,
            allow_remote_ips=False,
            home_directory=home,
            launch_browser=False,
        )
        try:
            getml.engine.set_project("history")
            yield
        finally:
            getml.engine.shutdown()


PEERS = {"featuretools": by_featuretools, "getml": by_getml}


def measure(data: Path, max_cutoffs: int, case: Record) -> Record:
    """featuretools works one cutoff at a time. With too many, a sample is timed, and not scored."""
    warnings.simplefilter("ignore")
    events = EventSet.open(data, case["table"])
    rows = events.labels(development=False)
    cutoffs = rows["cutoff"].unique().sort()
    is_sampled = case["peer"] == "featuretools" and len(cutoffs) > max_cutoffs
    timed = cutoffs.sample(100, seed=0) if is_sampled else cutoffs
    rows = rows.filter(pl.col("cutoff").is_in(timed.implode()))
    made = [
        PEERS[case["peer"]](events, rows, with_lookups(events, path, key), key)
        for path, key in events.logs
    ]
    for number, each in enumerate(made):
        rows = rows.hstack(each["columns"].select(pl.all().name.prefix(f"log{number}_")))
    return {
        "error": None if is_sampled else events.lightgbm_error(rows, case["seed"]),
        "seconds": round(sum(each["seconds"] for each in made), 1),
        "n_columns": sum(each["columns"].width for each in made),
        "n_cutoffs": len(cutoffs),
        "n_timed_cutoffs": len(timed),
    }


def main() -> None:
    parser = parser_for(__doc__, [0], "history_peers.jsonl")
    parser.set_defaults(tables=[*LARGER, "berka"])
    parser.add_argument("data", type=Path, help="a folder with catalogue.tsv and its data sets")
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--max-cutoffs", type=int, default=2000)
    options = parser.parse_args()
    cases = [
        {"peer": options.peer, "table": table, "seed": seed}
        for seed in options.seeds
        for table in options.tables
    ]
    work = partial(measure, options.data, options.max_cutoffs)
    if options.peer == "getml":
        with getml_engine():
            run_cases(work, cases, options.out, jobs=1)
    else:
        run_cases(work, cases, options.out, options.jobs)


if __name__ == "__main__":
    main()
