"""The docs name every setting, their links lead somewhere, and their code blocks run.

A page's blocks run in order, in the folder that ``reader`` describes: ``python`` blocks in one
namespace, and of ``sh`` blocks the lines that start with ``latentab``. A ``yaml`` block must be a
config, and is saved if its first line is ``# NAME.yaml``. A block under a line such as
``<!-- not run: reason -->`` is only parsed.
"""

import re
import runpy
import shlex
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from textwrap import dedent
from typing import get_args

import mlflow
import pytest
import yaml

from homes import copy_home
from latentab.cli.main import main
from latentab.cli.parser import build_parser
from latentab.config import load_config
from latentab.config.derive import Function
from latentab.config.fields import parse
from latentab.config.sections import Limits
from latentab.derived import STEPS, declared_steps
from latentab.derived.date_parts import PARTS
from latentab.encoders import encoder_class
from support import QUICK_FLAGS, ROOT, customers, table

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\s+)?^ *```(\w*)\n((?s:.*?))^ *```$", re.M)
TRAINING = ("demo", "run", "retrain", "sweep", "backtest")


def test_the_reference_is_what_the_commands_and_settings_say():
    """A setting without a docstring fails here. ``python docs/reference.py`` writes the page."""
    written = runpy.run_path(ROOT / "docs" / "reference.py")
    assert written["PAGE"].read_text("utf-8") == written["page"]()


def named_in(page):
    return set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / page).read_text("utf-8")))


def test_every_step_function_and_limit_is_explained():
    assert {*STEPS, *PARTS} <= named_in("derived.md")
    assert {*get_args(Function)} <= named_in("history.md")
    assert {*Limits.model_fields} <= named_in("scheduling.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.fixture
def reader(published, tmp_path, monkeypatch):
    """A working folder with ``shop.parquet``, ``new.parquet``, ``events.parquet``, the tables of
    history.md and store.md, and a ``latentab-home`` that holds the feature set shop."""
    monkeypatch.chdir(tmp_path)
    copy_home(published, tmp_path / "latentab-home")
    table().write_parquet("shop.parquet")
    table(200, seed=1).write_parquet("new.parquet")
    events = table(20).select("id", event_time=datetime(2024, 9, 1, 12))
    events.write_parquet("events.parquet")
    table().select("id").head(2).write_csv("leavers.csv")
    questions, lines = customers()
    questions.write_parquet("customers.parquet")
    lines.write_parquet("lines.parquet")
    questions.select("customer").head(5).write_csv("ids.csv")
    yield
    mlflow.set_tracking_uri(None)


def commands_in(code):
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("latentab "):
            words = shlex.split(line, comments=True)[1:]
            yield list(takewhile(lambda word: word not in ("&", "&&", "|", ">"), words))


def quickly(words):
    """The page's own settings come last, and so they win."""
    if words[0] not in TRAINING:
        return words
    models = [] if "--models" in words else ["--models", "lightgbm"]
    return [words[0], *QUICK_FLAGS, *models, *words[1:]]


def check_config(code):
    """A block may leave out the data and the target."""
    given = yaml.safe_load(code)
    config = load_config(
        {"data": "shop.parquet", "target": None if "label" in given else "y"} | given
    )
    declared_steps(config)
    parse(encoder_class(config.encoder).Settings, config.pretrain, "pretrain")


@pytest.mark.filterwarnings("ignore::latentab.base.errors.LeakWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, reader, capsys):
    text, namespace = page.read_text("utf-8"), {"__name__": "docs"}
    blocks = list(BLOCK.finditer(text))
    assert 2 * len(blocks) == len(re.findall("^ *```", text, re.M))
    for block in blocks:
        runs, language, code = not block[1], block[2], dedent(block[3])
        assert language in ("", "json", "python", "sh", "text", "yaml")
        if language == "python":
            # Padded, so that a traceback gives the page's own line.
            compiled = compile("\n" * text.count("\n", 0, block.start(3)) + code, page, "exec")
            if runs:
                exec(compiled, namespace)
        elif language == "sh":
            for words in commands_in(code):
                build_parser().parse_args(words)
                if runs:
                    assert words[0] not in ("serve", "ui"), "it never ends: mark it as not run"
                    assert main(quickly(words)) == 0, f"{words}: {capsys.readouterr().err}"
        elif language == "yaml" and runs:
            check_config(code)
            if named := re.match(r"# ([\w-]+\.yaml)\n", code):
                Path(named[1]).write_text(code, "utf-8")
