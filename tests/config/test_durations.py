from datetime import timedelta

import pytest

from latentab import InputError
from latentab.config import load_config
from support import config_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("28d", timedelta(28)),
        ("4 weeks", timedelta(28)),
        ("400d", timedelta(400)),
        ("36h", timedelta(hours=36)),
        ("1.5h", timedelta(minutes=90)),
        ("90m", timedelta(minutes=90)),
        ("90min", timedelta(minutes=90)),
        ("1d 12h", timedelta(hours=36)),
        ("PT12H", timedelta(hours=12)),
        ("0d", timedelta(0)),
        ("3", 3.0),
    ],
)
def test_a_delay_and_a_gap_are_read_alike_and_survive_the_manifest(text, expected):
    stored = config_of(time="day", label_delay=text, split__gap=text).model_dump(mode="json")
    assert load_config(stored).label_delay == load_config(stored).split.gap == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_delay": "1M"}, "label_delay: must be a length of time such as 28d.*got '1M'"),
        ({"label_delay": "1 month"}, "must be a length of time"),
        ({"label_delay": "999999999w"}, "must be a length of time"),
        ({"label_delay": "-1d"}, "cannot be negative"),
        ({"label_delay": "1d", "time": None}, "needs --time"),
        ({"label_delay": "1d", "target": None}, "needs a target"),
    ],
)
def test_a_bad_delay_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        config_of(**{"time": "day"} | settings)
