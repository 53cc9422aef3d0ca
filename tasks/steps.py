"""The steps of a run, a sweep and a backtest as Prefect tasks."""

from latentab.pipeline.question import with_stored_step_name as with_stored_step_name
from latentab.pipeline.steps.announce import announce as _announce
from latentab.pipeline.steps.backtest import check_backtest as _check_backtest
from latentab.pipeline.steps.backtest import conclude_backtest as _conclude_backtest
from latentab.pipeline.steps.backtest import plan_periods as _plan_periods
from latentab.pipeline.steps.backtest import score_period as _score_period
from latentab.pipeline.steps.decide import decide as _decide
from latentab.pipeline.steps.derive import derive as _derive
from latentab.pipeline.steps.embed import embed as _embed
from latentab.pipeline.steps.explain import explain as _explain
from latentab.pipeline.steps.prepare import prepare as _prepare
from latentab.pipeline.steps.pretrain import pretrain as _pretrain
from latentab.pipeline.steps.pretrain import refit as _refit
from latentab.pipeline.steps.publish import publish as _publish
from latentab.pipeline.steps.retain import apply_retention as _apply_retention
from latentab.pipeline.steps.snapshot import find_unchanged as _find_unchanged
from latentab.pipeline.steps.snapshot import for_retraining as for_retraining
from latentab.pipeline.steps.snapshot import take_snapshot as _take_snapshot
from latentab.pipeline.steps.split import split as _split
from latentab.pipeline.steps.stage import Fit as Fit
from latentab.pipeline.steps.stage import Learned as Learned
from latentab.pipeline.steps.stage import stage as _stage
from latentab.pipeline.steps.sweep import conclude_sweep as _conclude_sweep
from latentab.pipeline.steps.sweep import plan_sweep as _plan_sweep
from latentab.pipeline.steps.sweep import score_point as _score_point
from latentab.pipeline.steps.track import track as _track
from latentab.pipeline.steps.train import refit_champion as _refit_champion
from latentab.pipeline.steps.train import train as _train
from latentab.pipeline.steps.validate import validate as _validate
from latentab.tasks.cache import cached
from latentab.tasks.policy import retried, single_try
from latentab.tracking.registry import check_tracking as _check_tracking

take_snapshot = retried(_take_snapshot)
check_tracking = retried(_check_tracking)
find_unchanged = retried(_find_unchanged)
validate = cached(_validate)
derive = cached(_derive)
split = cached(_split)
prepare = cached(_prepare)
pretrain = cached(_pretrain)
embed = cached(_embed)
train = cached(_train)
refit = cached(_refit)
refit_champion = cached(_refit_champion)
decide = cached(_decide)
explain = cached(_explain)
stage = cached(_stage)
track = cached(_track)
# A second try could publish the version twice.
publish = single_try(_publish)
announce = retried(_announce)
apply_retention = single_try(_apply_retention)

plan_sweep = retried(_plan_sweep)
score_point = retried(_score_point)
conclude_sweep = retried(_conclude_sweep)

check_backtest = retried(_check_backtest)
plan_periods = retried(_plan_periods)
score_period = retried(_score_period)
conclude_backtest = retried(_conclude_backtest)
