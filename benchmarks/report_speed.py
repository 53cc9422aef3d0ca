"""The speed benchmarks' tables, for report.py."""

import json
from typing import Any

from harness import RESULTS
from pages import markdown


def beside(results: dict[str, Any]) -> str:
    earlier, now = results["earlier"], results["now"]
    measures = {
        "A default run on bank": lambda own: own["embedded"]["seconds"],
        "Its overhead, with embedded servers": lambda own: own["embedded"]["overhead"],
        "Its overhead, with running servers": lambda own: own["served"]["overhead"],
        "26 classes": lambda own: own["letters"],
        "The same, in fits of a plain LightGBM": lambda own: own["letters"] / now["one_fit"],
        "arcene": lambda own: own["arcene"],
        "A run on a million rows": lambda own: own["million"],
        "An update of 1% of them": lambda own: own["update"],
    }
    rows = ([title, of(now), f"{of(now) / of(earlier):.2f}"] for title, of in measures.items())
    return markdown(["", "seconds", "ratio to the last release"], rows)


def cluster(results: dict[str, Any]) -> str:
    rows = (
        [name, round(own["seconds"]), round(own["cpu_seconds"]), f"{own['difference']:.1g}"]
        for name, own in results["runs"].items()
    )
    header = f"{results['events']:,} events", "seconds", "CPU seconds", "largest difference"
    return markdown(header, rows)


def online(results: dict[str, Any]) -> str:
    titles = {
        "median_ms": "In process, median ms",
        "with_an_event_median_ms": "The same with `_events`",
        "http_p99_ms": "Over HTTP, 99th percentile ms",
        "http_per_second": "Requests a second",
        "first_request_s": "The first request, seconds",
    }
    rows = ([title, *(own[key] for own in results.values())] for key, title in titles.items())
    return markdown(["stored events", *results], rows)


def refresh(results: list[dict[str, Any]]) -> str:
    results = sorted(results, key=lambda found: found["events"])
    parts = {"The first run": "run", "A daily refresh": "", "The same from one file": "one_file"}
    rows = [
        [title, *("{seconds:.0f} s, {gigabytes:.1f} GB".format(**r.get(key, r)) for r in results)]
        for title, key in parts.items()
    ]
    growth = (f"{r['growth'] / r['refreshes'] / 1e6:.1f} MB" for r in results)
    header = ["", *(f"{r['events']:,} events, {r['rows']:,} rows" for r in results)]
    return markdown(header, [*rows, ["The home's growth a day", *growth]])


def blocks() -> dict[str, str]:
    found = {}
    for table in (beside, cluster, online, refresh):
        stored = json.loads((RESULTS / f"speed-{table.__name__}.json").read_bytes())
        found[table.__name__] = f"{table(stored['results'])}\n\n*On an {stored['machine']['cpu']}.*"
    return found
