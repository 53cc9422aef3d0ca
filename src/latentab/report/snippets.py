"""Lines of Python that read a version without latentab."""

import glob
from pathlib import Path


def reading_snippets(data: Path | str) -> dict[str, str]:
    files = glob.escape(str(data)) + "/*.parquet"
    return {
        "polars": f"polars.read_parquet({files!r})",
        "pandas": f"pandas.read_parquet({str(data)!r})",
        "duckdb": f"duckdb.read_parquet({files!r})",
    }
