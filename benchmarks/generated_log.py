"""A generated log, and a table of its customers."""

from pathlib import Path

import numpy as np
import polars as pl

N_DATES, EVENTS_A_ROW, N_FILES, DAY = 10, 50, 25, 86_400_000_000


def write_tables(folder: Path, n_events: int) -> None:
    """Write customers at ten dates, and an unsorted log. Busier customers are likelier to buy."""
    rng, n_customers = np.random.default_rng(0), n_events // (N_DATES * EVENTS_A_ROW)
    activity, size = rng.lognormal(0, 1, n_customers), n_events // N_FILES
    (folder / "lines").mkdir()
    for number in range(N_FILES):
        lines = {
            "customer": rng.choice(n_customers, size, p=activity / activity.sum()),
            "time": pl.Series(rng.integers(28 * (N_DATES + 3) * DAY, size=size), dtype=pl.Datetime),
            "amount": rng.lognormal(3, 1, size).round(2),
            "quantity": rng.poisson(2, size),
            "kind": pl.Series(["food", "toys", "books", "tools"]).gather(
                rng.integers(4, size=size)
            ),
        }
        pl.DataFrame(lines).write_parquet(folder / "lines" / f"{number:02}.parquet")
    date, customer = np.divmod(np.arange(n_customers * N_DATES), n_customers)
    rows = {
        "customer": customer,
        "day": pl.Series(28 * (date + 3) * DAY, dtype=pl.Datetime),
        "y": rng.poisson(activity[customer]) > 0,
    }
    pl.DataFrame(rows).write_parquet(folder / "rows.parquet")
