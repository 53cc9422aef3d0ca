import pytest

from latentab.report import numbers


@pytest.mark.parametrize(
    ("value", "gain", "score"),
    [
        (0.91234, "+0.912", "0.9123"),
        (-2076.26, "-2,076", "-2,076.3"),
        (4e6, "+4,000,000", "4,000,000.0"),
    ],
)
def test_large_units_are_written_out(value, gain, score):
    assert (numbers.signed(value), numbers.score(value)) == (gain, score)


def test_the_values_of_one_chart_share_their_decimals():
    values = [0.0022, 0.0031, -0.000047]
    assert [*map(numbers.signed_alike(values), values)] == ["+0.0022", "+0.0031", "-0.0000"]
