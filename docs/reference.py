"""Write reference.md from the commands' help and the settings' docstrings."""

import argparse
import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from latentab.cli.parser import SETTINGS, SWITCHES, build_parser, flag
from latentab.config import RunConfig
from latentab.config.derive import KINDS, DatedSettings, SourceSettings, StepSettings
from latentab.config.durations import span_in_words
from latentab.config.fields import Section
from latentab.encoders import ENCODERS, encoder_class

PAGE = Path(__file__).with_suffix(".md")
TEMPLATE = """\
<!-- Written by docs/reference.py. Change the help texts and docstrings, and run that. -->
# Reference

## Commands

Every command takes `--home DIR` (else `LATENTAB_HOME`, else `./latentab-home`), `--store URL` (else
`LATENTAB_STORE`, else `HOME/store`) and `--json`, which prints one JSON document and sends all else
to standard error. On failure that document is `{{"error": "..."}}`. The exit status is 0 when done,
2 for bad input, and 1 otherwise. `latentab COMMAND --help` explains each option.

{commands}

`[options]` are `--events FILE`, `--set KEY=VALUE` for any setting, and these, which set the
settings of the same names: {flags}.

`run --json` holds `name`, `version`, `path`, `current`, `metric`, `scores`, `champion`, `best_raw`,
`best_learned`, `lift`, `stored_lift`, `history_lift`, `last_time_lift`, `question`, `ladder`,
`verdict`, `sentence`, `advice`, `usage`, `promotion`, `skipped`, `report`, `label_exposed`,
`lookups`, `warnings` and `mlflow_run_id`. Without a target, `scores` is empty and what follows from
them is null. `update --json` adds `added`, `changed`, `unchanged`, `monitor`, `performance` and
`retrain`.

## Settings

A setting is a key in a YAML config. Options override the file, and `null` clears a value. Paths are
relative to the file. A file is refused if it repeats a key, or has more than 2 MB, 20 levels or
100,000 values. Write a length of time as `4w`, `28d`, `1d 12h`, `30min`, `45s` or `PT12H`; there is
no unit for months. If the time column is numeric, give a plain number in its units. Defaults are in
brackets.

{settings}

## Steps

Each item of `derive` has a `kind`, and these settings.

{steps}

## Encoders

These settings go under `pretrain`. Each lists the encoders that have it, with their defaults. Where
none is shown, it follows the table's size and task.

{encoders}
"""


def docstrings(kind: type) -> dict[str, str]:
    found = {}
    for own in (c for c in reversed(kind.__mro__) if c.__module__.startswith("latentab")):
        body = ast.parse(textwrap.dedent(inspect.getsource(own))).body[0].body
        for field, after in pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split()).replace("``", "`")
    return found


def shown(value: Any) -> str:
    if isinstance(value, Section) or (not value and type(value) not in (bool, int)):
        return ""
    return span_in_words(value) if isinstance(value, timedelta) else str(value).lower()


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [each for inner in get_args(annotation) for each in choices(inner)]


def item(name: str, default: str, text: str, annotation: Any = None) -> str:
    listed = ", ".join(f"`{each}`" for each in choices(annotation))
    text += f" It takes {listed}." * bool(listed)
    line = f"- `{name}`{f' ({default})' * bool(default)}: {text}"
    return textwrap.fill(line, 110, subsequent_indent="  ", break_on_hyphens=False)


def settings(kind: type[Section], prefix: str = "", without: Any = ()) -> Iterator[str]:
    texts = docstrings(kind)
    for name, field in kind.model_fields.items():
        if name in without or name == "kind":
            continue
        if isinstance(field.default, Section) and name not in texts:
            yield from settings(type(field.default), f"{name}.")
        else:
            default = "" if field.is_required() or field.default_factory else shown(field.default)
            yield item(prefix + name, default, texts[name], field.annotation)


def steps() -> Iterator[str]:
    shared = {
        "Every step": StepSettings,
        "`date_parts`, `holidays` and `flag`": DatedSettings,
        "`join` and `history`": SourceSettings,
    }
    for title, kind in (shared | {f"`{name}`": kind for name, kind in KINDS.items()}).items():
        own = settings(kind, without=getattr(kind.__base__, "model_fields", ()))
        yield "\n".join([f"{title}:\n", *own])


def encoders() -> Iterator[str]:
    kinds = {name: encoder_class(name).Settings for name in ENCODERS if name != "recontab-self"}
    texts = {k: v for kind in reversed(kinds.values()) for k, v in docstrings(kind).items()}
    fields = {name: {f.name: f for f in dataclasses.fields(kind)} for name, kind in kinds.items()}
    for key in dict.fromkeys(key for own in fields.values() for key in own):
        by_default, owners = {}, [name for name in kinds if key in fields[name]]
        for name in owners:
            default = fields[name][key].default
            text = "" if default is dataclasses.MISSING else shown(default)
            by_default.setdefault(text, []).append(name)
        if len(by_default) == 1 and len(owners) == len(kinds):
            by_default = {text: ["all"]}
        defaults = (
            f"{', '.join(names)}{f': {own}' * bool(own)}" for own, names in by_default.items()
        )
        yield item(key, "; ".join(defaults), texts[key], fields[owners[0]][key].type)


def commands() -> Iterator[str]:
    shared = {*map(flag, (*SETTINGS, *SWITCHES, "events", "set"))}
    [group] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in group.choices.items():
        trains, words = "--target" in parser._option_string_actions, ["latentab", name]
        for action in sorted(parser._actions, key=lambda action: bool(action.option_strings)):
            option = " | ".join(action.option_strings)
            if action.dest not in ("help", "home", "store", "json") and not (
                trains and option in shared
            ):
                value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
                word = f"{option} {value}".strip()
                words.append(word if action.required else f"[{word}]")
        summary = parser.description[0].upper() + parser.description[1:]
        yield f"- `{' '.join(words + ['[options]'] * trains)}`: {summary}."


def page() -> str:
    return TEMPLATE.format(
        commands="\n".join(commands()),
        flags=textwrap.fill(
            ", ".join(f"`{flag(key)}`" for key in (*SETTINGS, *SWITCHES)),
            100,
            break_on_hyphens=False,
        ),
        settings="\n".join(settings(RunConfig)),
        steps="\n\n".join(steps()),
        encoders="\n".join(encoders()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
