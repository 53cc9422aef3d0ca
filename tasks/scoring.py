"""Scoring as a Prefect task."""

from latentab.pipeline.commands import score
from latentab.tasks.policy import retried

check_scoring = score.check_scoring
send_scores = retried(score.send_scores)
