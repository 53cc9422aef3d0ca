"""Fill an empty Postgres database with a made-up shop's orders, up to this minute.

python make_shop.py postgresql://shop@127.0.0.1:5432/shop
"""

import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from adbc_driver_postgresql import dbapi

TABLE = """CREATE TABLE orders (
    order_id bigint PRIMARY KEY, customer text NOT NULL, ordered_at timestamptz NOT NULL,
    amount numeric(10, 2), channel text, updated_at timestamptz NOT NULL DEFAULT now())"""


def orders(end: datetime, n_customers: int = 600, n_days: int = 280) -> pl.DataFrame:
    """Each customer has a pace of their own, and some slow down and stop."""
    rng = np.random.default_rng(0)
    pace, lasts = rng.lognormal(-2, 0.8, n_customers), rng.exponential(2 * n_days, n_customers)
    who = np.repeat(np.arange(n_customers), rng.poisson(pace * n_days))
    day = rng.random(len(who)) * n_days
    keenness = np.clip((lasts[who] - day) / 60, 0, 1)
    times = pl.Series([end - timedelta(n_days - own) for own in day])
    rows = {
        "customer": [f"C{each:04}" for each in who],
        "ordered_at": times,
        "amount": pl.Series(rng.lognormal(3, 0.5, len(who)) * keenness).cast(pl.Decimal(10, 2)),
        "channel": rng.choice(["web", "app", "store"], len(who)),
        "updated_at": times,
    }
    kept = pl.DataFrame(rows).filter(rng.random(len(who)) < keenness).sort("ordered_at")
    return kept.with_row_index("order_id").cast({"order_id": pl.Int64})


if __name__ == "__main__":
    with dbapi.connect(sys.argv[1], autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(TABLE)
        cursor.execute("CREATE INDEX ON orders (updated_at)")
        count = cursor.adbc_ingest("orders", orders(datetime.now(UTC)).to_arrow(), "append")
    print(f"Made {count:,} orders.")
