"""Writing the config for ``inspect``: the given settings, and the hints as lines to uncomment."""

import math
import shlex
from pathlib import Path
from typing import Any

import yaml

from latentab.config import Roles
from latentab.config.durations import span_as_number, span_in_words
from latentab.config.loading import anchor_paths, implied_delay
from latentab.inspection.hints import HEADLINES, Hint

_SINGLES = {
    "target": "The column to predict. Without one, training is self-supervised.",
    "id": "The column that identifies an entity. Without one, a row is identified by its values.",
    "time": "The time of each row. If it is given, models are tested on the latest rows.",
    "group": "Rows with the same value in this column are kept in the same split.",
}
_QUESTION = {
    "id": "The entity that the question is about.",
    "time": "The time of each event.",
    "label": "Aggregate SQL over one entity's coming events, such as sum(amount) > 100.",
    "horizon": "How far ahead it looks.",
    "every": "The step between the dates on which it is asked. By default, the horizon.",
    "active": "It is asked of the entities with an event this long before. By default, 6 horizons.",
}
_LISTS = {
    "ignore": "Columns not to use as features: ids, and anything not known when you predict.",
    "categorical": "Columns to treat as categorical, even if they look like numbers or free text.",
}
_TEXT = "Columns to treat as free text, even if they look like categories."
_EXAMPLES = {
    "encoder": "auto",
    "models": "[lightgbm, xgboost]",
    "time_budget": "600  # seconds of pretraining",
    "seed": "0",
}


def config_text(
    config: Roles, hints: list[Hint], dates: list[str], path: Path, asks_for_delay: bool = False
) -> str:
    """Return the YAML text of a config that will be saved at ``path``.

    With no line uncommented it is equivalent to ``config``, whichever folder it is run from.
    """
    given, lines = _opening(config, path, "Uncomment the hints that are right")
    offers: dict[str, dict[str, str]] = {"time": dict.fromkeys(dates[:3], "holds dates")}
    for hint in hints:
        if hint.setting:
            why = f"{HEADLINES[hint.kind]}: {hint.evidence}"
            offers.setdefault(hint.setting, {})[hint.column] = why
    for key, meaning in _SINGLES.items():
        lines += ["", f"# {meaning}"]
        if key in given:
            lines.append(f"{key}: {_text(given.pop(key))}")
        else:
            offered = [f"# {key}: {_text(n)}  # {why}" for n, why in offers.get(key, {}).items()]
            lines += offered or [f"# {key}:"]
    if asks_for_delay:
        why = "# An id repeats over time. How long after a row's time is its label known?"
        lines += ["", why, "# label_delay: 28d"]
    for key, meaning in _LISTS.items():
        lines += ["", f"# {meaning}", *_listing(key, given.pop(key, []), offers.get(key, {}))]
    text = given.pop("text", {})
    listed = _listing("columns", text.pop("columns", []), offers.get("text.columns", {}))
    model = ["# model: sentence-transformers/all-MiniLM-L6-v2  # needs the extra 'sentences'"]
    inner = [f"# {_TEXT}", *listed, *_dumped(text), *([] if "model" in text else model)]
    lines += ["", "text:", *(f"  {line}" for line in inner), "", *_dumped(given)]
    lines += [f"# {key}: {value}" for key, value in _EXAMPLES.items() if key not in given]
    return "\n".join(lines) + "\n"


def question_text(config: Roles, path: Path) -> str:
    """As ``config_text``, for a question. What follows from the question is left out."""
    given, lines = _opening(config, path, "Change the question to your own")
    assert config.question is not None
    del given["target"]
    if span_as_number(config.label_delay or 0) <= implied_delay(config):
        del given["label_delay"]
    given = {key: value for key, value in given.items() if (key, value) != ("refit", True)}
    own = next(step for step in given["derive"] if step.get("asked"))
    if set(own) <= {"kind", "name", "asked", "table", "time", "csv"}:
        given["derive"].remove(own)
    values = {"id": config.id, "time": config.time, **dict(config.question)}
    for key, meaning in _QUESTION.items():
        value = _text(values[key]) if isinstance(values[key], str) else span_in_words(values[key])
        lines += ["", f"# {meaning}", f"{'# ' * (given.pop(key, None) is None)}{key}: {value}"]
    given = {key: value for key, value in given.items() if (key, value) != ("derive", [])}
    return "\n".join([*lines, "", *_dumped(given)]).rstrip() + "\n"


def _opening(config: Roles, path: Path, advice: str) -> tuple[dict[str, Any], list[str]]:
    """Return the given settings but ``data``, and the lines up to that."""
    given = config.model_dump(mode="json", exclude_defaults=True)
    anchor_paths(given, Path.cwd())
    data, folder = Path(place := given.pop("data")), path.resolve().parent
    near = data.is_relative_to(folder) and not str(data.relative_to(folder)).startswith("~")
    return given, [
        f"# {advice}, then: latentab run {_one_line(path.name)}",
        "# A path is relative to this file. docs/reference.md lists every setting.",
        f"data: {_text(str(data.relative_to(folder) if near else place))}",
    ]


def _listing(key: str, names: list[str], offered: dict[str, str]) -> list[str]:
    """Return the lines of a YAML list of ``names``, followed by ``offered`` as comments."""
    return [
        f"{key}:",
        *(f"  - {_text(name)}" for name in names),
        *(f"  # - {_text(name)}  # {why}" for name, why in offered.items()),
    ]


def _text(value: str) -> str:
    """Return a string as a quoted YAML scalar on one line, whatever characters it contains."""
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")


def _dumped(settings: dict[str, Any]) -> list[str]:
    if not settings:
        return []
    return yaml.safe_dump(settings, sort_keys=False).splitlines()


def _one_line(name: str) -> str:
    return shlex.quote(name) if name.isprintable() else "THIS_FILE"
