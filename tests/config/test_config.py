from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab import InputError
from latentab.config import load_config
from latentab.config.fields import join_commas, split_commas
from latentab.learned.network import encoder_settings
from support import ROOT, config_of


def test_yaml_keeps_text_as_text_and_finds_data_beside_itself(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("data: t.parquet\ntarget: no\nignore: [010, 1.50]\nseed: 7\nrefit: yes\nid:\n")
    config = load_config(path, {"split.test": "0.3"})
    assert (config.target, config.ignore, config.id) == ("no", ["010", "1.50"], None)
    assert (config.seed, config.refit, config.split.test) == (7, True, 0.3)
    assert config.data == str(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"traget": "y"}, "unknown setting 'traget'. Did you mean 'target'"),
        ({"split__tset": 0.1}, "split: unknown setting 'tset'. Did you mean 'test'"),
        ({"pretrain__epoch": 1}, "pretrain: unknown setting 'epoch'. Did you mean 'epochs'"),
        ({"pretrain__epochs": 0}, "pretrain.epochs: .* greater than or equal to 1"),
        ({"pretrain__learning_rate": "inf"}, "pretrain.learning_rate: .* finite"),
        ({"encoder": "recontb"}, "Did you mean 'recontab'"),
        ({"seed": "one"}, "seed: .* got 'one'"),
        ({"split__test": 0.9}, "no training rows"),
        ({"ignore": "a,y"}, "'y' cannot be both the target and ignore"),
        ({"text__columns": "y"}, "'y' cannot be both the target and text.columns"),
        ({"text__columns": "a", "categorical": "a"}, "'a' cannot be both categorical and"),
        ({"split__gap": "7d"}, "needs a split by time"),
        ({"target": None, "require_lift": True}, "require_lift needs a target"),
        ({"format_version": 2}, "Upgrade latentab"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        encoder_settings(config_of(**settings))


@given(st.lists(st.text(' ,"a\n', min_size=1)))
def test_any_names_survive_a_flag(names):
    assert split_commas(join_commas(names)) == names


def test_quotes_are_needed_only_for_commas_and_outer_spaces():
    assert split_commas('a, "size, cm" ,5" disk,,b c') == ["a", "size, cm", '5" disk', "b c"]


def test_a_text_model_is_a_folder_beside_the_config_or_else_a_name(tmp_path):
    (tmp_path / "mine").mkdir()
    for given_as, expected in (("mine", str(tmp_path / "mine")), ("org/model", "org/model")):
        (tmp_path / "job.yaml").write_text(f"data: t.parquet\ntext: {{model: {given_as}}}")
        assert load_config(tmp_path / "job.yaml").text.model == expected


@pytest.mark.parametrize("text", ["data: [", "- a list", "", "data: a\n\ttarget: b"])
def test_broken_yaml_names_the_file(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=r"job\.yaml"):
        load_config(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("gap", "expected"), [("7d", timedelta(7)), ("PT2H", timedelta(hours=2)), ("3", 3.0)]
)
def test_a_gap_survives_the_manifest(gap, expected):
    stored = config_of(time="day", split__gap=gap).model_dump(mode="json")
    assert load_config(stored).split.gap == expected


def test_the_paper_preset_has_the_papers_settings_and_yields_to_the_user():
    config = load_config(
        {"data": "t", "encoder": "recontab", "pretrain": {"preset": "paper", "alpha": 2}}
    )
    found = encoder_settings(config)
    assert (found.epochs, found.batch_size, found.learning_rate, found.patience) == (
        1000,
        128,
        1e-4,
        None,
    )
    assert (found.layers, found.heads, found.margin, found.corruption_ratio) == (3, 2, 2, 0.3)
    assert (found.corruption, found.noise_penalty, found.alpha, found.beta) == (
        "gaussian",
        0.01,
        2,
        1,
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name
)
def test_examples_run(cli, write, path):
    data = Path(load_config(path).data)
    if not data.exists():
        pytest.skip("the shared tables are not here")
    rows = pl.read_parquet(data)
    sample = write(rows.filter(pl.col("Store") <= 4) if "Store" in rows else rows[:3000])
    assert cli(
        "run", path, "--set", "pretrain.epochs=1", "--time-budget", 3, "--set", f"data={sample}"
    )["scores"]


LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: t\nignore: a\nseed: 1\nignore: b\n", "'ignore' is on line 2 and again on line 4"),
        ("data: t\nsplit: {test: 0.1, test: 0.2}\n", "'test' is on line 2 and again on line 2"),
        (LAUGHS, "limit of 100,000 values"),
        ("data: " + "[" * 5000, "limit of 20 levels"),
        ("data: &a [*a]", "limit of 20 levels"),
        (
            "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)),
            "20 levels",
        ),
        ("#" * 2_000_001, "limit of 2,000,000 bytes"),
        (f"data: t\nseed: {'x' * 100_000}", "seed: Input should be a valid integer"),
    ],
    ids=range(8),
)
def test_a_harmful_or_repeated_key_gets_a_short_refusal(tmp_path, text, message):
    (path := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=f"job.yaml: .*{message}") as refusal:
        load_config(path)
    assert len(str(refusal.value)) < 500


def test_aliases_and_merges_still_work(tmp_path):
    text = "data: t\nmonitor:\n  warn: &a {input_drift: 1}\n  block: {<<: *a, input_drift: 2}\n"
    (path := tmp_path / "job.yaml").write_text(text)
    assert load_config(path).monitor.block.input_drift == 2


def test_a_config_copied_from_a_web_page_is_read_as_it_looks(tmp_path):
    text = "```yaml\ndata:\xa0t\ntarget: a\xa0b\npretrain:\n\xa0\xa0epochs: 2\n```\n"
    (path := tmp_path / "job.yaml").write_text(text, "utf-8")
    assert (load_config(path).target, list(load_config(path).pretrain)) == ("a\xa0b", ["epochs"])


@pytest.mark.parametrize("tag", ["int", "bool", "timestamp"])
def test_a_value_that_does_not_suit_its_tag_is_refused(tmp_path, tag):
    (path := tmp_path / "job.yaml").write_text(f"data: t\nseed: !!{tag} x\n")
    with pytest.raises(InputError, match="does not suit its tag"):
        load_config(path)
