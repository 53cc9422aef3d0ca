"""Reading a config from a YAML file or a mapping, and applying ``--set`` to it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import filterfalse
from pathlib import Path
from typing import Any

import yaml

from latentab.base.errors import InputError, did_you_mean
from latentab.config.derive import step_name
from latentab.config.durations import span_as_number
from latentab.config.fields import parse, split_commas
from latentab.config.question import with_own_step
from latentab.config.run import Roles, RunConfig
from latentab.config.yaml_files import MAX_BYTES, load_yaml
from latentab.places.database import is_database
from latentab.places.paths import absolute, is_url


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    events: Sequence[str] = (),
) -> RunConfig:
    """Read a YAML file or a mapping, then apply overrides, whose keys may be dotted.

    Each file in ``events`` adds a history step with the default settings.
    """
    values = dict(source) if isinstance(source, Mapping) else _read_yaml(Path(source))
    if events and isinstance(steps := values.get("derive") or [], list):
        values["derive"] = [*steps, *({"kind": "history", "table": path} for path in events)]
    where = "" if isinstance(source, Mapping) else f"{source}: "
    of_steps = {k: v for k, v in (overrides or {}).items() if k.startswith("derive.")}
    others = {k: v for k, v in (overrides or {}).items() if k not in of_steps}
    values = with_overrides(with_own_step(with_overrides(values, others)), of_steps)
    config = _with_implied(parse(RunConfig, values, where=where))
    for place in filterfalse(is_database, filter(None, [*config.places, config.scoring.out])):
        is_url(place)  # one with a secret in it is refused before anything records it
    return config


def implied_delay(config: Roles) -> float:
    """A question's label is known once its window has closed and the events have arrived."""
    assert config.question is not None
    return span_as_number(config.question.horizon) + span_as_number(config.asked_step.lag)


def _with_implied(config: RunConfig) -> RunConfig:
    if (question := config.question) is None:
        return config
    seconds = max(implied_delay(config), span_as_number(config.label_delay or 0))
    delay = seconds if question.is_numeric else timedelta(seconds=seconds)
    return config.model_copy(update={"label_delay": delay, "refit": config.refit is not False})


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of nested settings with overrides such as ``{"split.test": 0.1}`` applied."""
    merged = dict(values)
    for key, value in overrides.items():
        head, _, rest = key.partition(".")
        inner = merged.get(head)
        if rest and head == "derive":
            merged[head] = _with_step_override(
                inner if isinstance(inner, list) else [], rest, value
            )
        else:
            section = inner if isinstance(inner, Mapping) else {}
            merged[head] = with_overrides(section, {rest: value}) if rest else value
    return merged


def _with_step_override(steps: list[Any], key: str, value: Any) -> list[Any]:
    """Apply an override whose key is ``NAME.SETTING`` to every derive step of that name."""
    names = [step_name(step) if isinstance(step, Mapping) else "" for step in steps]
    wanted = max((name for name in names if key.startswith(f"{name}.")), key=len, default="")
    if not wanted or not (setting := key.removeprefix(f"{wanted}.")):
        raise InputError(
            f"derive.{key} must be derive.NAME.SETTING, for a step in the config. "
            + did_you_mean(key.partition(".")[0], names)
        )

    def changed(step: Mapping[str, Any]) -> dict[str, Any]:
        step = {**step, **({"name": wanted} if "table" in step else {})}
        lookups = [each for each in step.get("lookups") or () if isinstance(each, Mapping)]
        if any(setting.startswith(f"{step_name(each)}.") for each in lookups):
            return step | {"lookups": _with_step_override(lookups, setting, value)}
        return with_overrides(step, {setting: value})

    return [
        changed(step) if name == wanted else step for name, step in zip(names, steps, strict=True)
    ]


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = load_yaml(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except yaml.YAMLError as error:
        # Its own message quotes the line, which may hold a password.
        place, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f", in line {place.line + 1} at column {place.column + 1}" if place else ""
        raise InputError(f"{path} is not valid YAML: {problem}{where}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings as 'key: value' lines.")
    try:
        anchor_paths(values, path.resolve().parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return values


def anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Resolve the settings' relative paths against ``folder``, in place.

    A config file then means the same from any working folder.
    """

    def anchored(value: Any) -> Any:
        if isinstance(value, Mapping) and is_database(value.get("url")):
            return {**value, "url": absolute(value["url"], folder)}
        return absolute(value, folder) if isinstance(value, str) else value

    steps = values["derive"] if isinstance(values.get("derive"), list) else []
    nested = (step.get("lookups") for step in steps if isinstance(step, dict))
    steps = [*steps, *(each for found in nested if isinstance(found, list) for each in found)]
    tables = ((step, "table") for step in steps)
    for section, key in ((values, "data"), (values.get("scoring"), "out"), *tables):
        if isinstance(section, dict) and key in section:
            section[key] = anchored(section[key])
    text = values.get("text")
    model = anchored(text.get("model") or None) if isinstance(text, dict) else None
    if isinstance(model, str) and Path(model).is_dir():  # else it is a name on the hub
        values["text"]["model"] = model
    if isinstance(sources := split_commas(values.get("warm_start")), list):
        values["warm_start"] = [anchored(s) if names_a_file(str(s)) else s for s in sources]


def names_a_file(source: str) -> bool:
    """Whether an entry of ``warm_start`` is a file's path rather than ``NAME[@VERSION]``."""
    return "/" in source or source.lower().endswith((".parquet", ".csv"))


def parse_list(text: str) -> list[Any]:
    """Parse text such as ``a,b,null,[c,d]`` as a list, by the rules of a config file."""
    try:
        return load_yaml(f"[{text}]")
    except yaml.YAMLError as error:
        raise InputError(f"{text!r} is not a list of values such as 0,0.1,0.2.") from error
