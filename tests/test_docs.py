import dataclasses
import re

import pytest

from latentab.config import Limits, RunConfig, Section
from latentab.derived import STEPS
from latentab.derived.date_parts import PARTS
from latentab.encoders import ENCODERS, encoder_class
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_setting_is_documented():
    names = {
        field.name
        for name in ENCODERS
        for field in dataclasses.fields(encoder_class(name).Settings)
    }
    names |= set(Limits.model_fields)
    for name, field in RunConfig.model_fields.items():
        if isinstance(field.default, Section):
            names |= {f"{name}.{key}" for key in type(field.default).model_fields}
        elif name != "pretrain":
            names.add(name)
    assert (
        names - set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "settings.md").read_text("utf-8")))
        == set()
    )


def test_every_step_and_its_settings_are_documented():
    names = {*STEPS, *PARTS, *(name for step in STEPS.values() for name in step.model_fields)}
    assert names <= set(
        re.findall(r"`([\w.]+)`", (ROOT / "docs" / "derived.md").read_text("utf-8"))
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / file if file else page).read_text("utf-8"), re.M
        )
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
