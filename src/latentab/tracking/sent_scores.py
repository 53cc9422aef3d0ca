"""How the scores that were sent out did, in MLflow: one run, whose metrics are named as a
backtest's are, so that the two can be drawn in one chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from latentab.config import Roles
from latentab.feature_store.sent_scores import Sending, SentScores
from latentab.tracking.backend import open_client, open_experiment
from latentab.tracking.backtests import QUESTION_TAG, question_digest
from latentab.tracking.client import Run, start_run

_TAG = "latentab.scores"
_ENDS = {"value": "", "low": "_low", "high": "_high"}


def latest_backtest(home: Path, name: str, config: Roles) -> dict[str, Any] | None:
    found = _latest(home, name, QUESTION_TAG, question_digest(config))
    if found is None:
        return None
    metric, client = found.data.tags["latentab.metric"], open_client(home)
    series = client.get_metric_history(found.info.run_id, f"period_{metric}")
    ends = {end: found.data.metrics.get(f"backtest_{metric}{key}") for end, key in _ENDS.items()}
    values = [point.value for point in sorted(series, key=lambda point: point.step)]
    return {"metric": metric, "score": ends, "periods": values}


def log_outcomes(home: Path, name: str, record: SentScores, changed: Sequence[Sending]) -> None:
    """A sending's step is its place among them all."""
    if (found := _latest(home, name, _TAG, name)) is None:
        with start_run(home, name, f"{name} scores", {_TAG: name, "latentab.name": name}) as run:
            changed = record.judged
    else:
        run = Run(open_client(home), found.info.experiment_id, found.info.run_id)
    files = {each.file for each in changed}
    for step, sending in enumerate(record.sendings):
        if (own := sending.outcome) and sending.file in files:
            values = {
                **{f"{own.metric}{key}": getattr(own, end) for end, key in _ENDS.items()},
                **own.model_dump(include={"rows", "among_top", "among_all"}),
                "version": sending.version,
            }
            run.log_metrics({f"period_{k}": v for k, v in values.items() if v is not None}, step)
    if backtest := record.backtest:
        run.log_metrics({f"backtest_{backtest['metric']}": backtest["score"]["value"]})
    run.log_file("scores.json", record.model_dump_json(indent=1).encode())


def _latest(home: Path, name: str, tag: str, value: str) -> Any:
    wanted = f"tags.`{tag}` = '{value}' and attributes.status = 'FINISHED'"
    found = open_client(home).search_runs([open_experiment(home, name)], wanted, max_results=1)
    return found[0] if found else None
