"""Times in messages that are not what they seem."""

import orjson
import pytest

from upwell.errors import InvalidInputError
from upwell.schema.messages import MessageParser
from upwell.settings import Settings


def published_at(time):
    item = orjson.dumps({"item_id": "a", "published_at": time})
    return MessageParser("items", Settings()).parse(item)["published_at"]


@pytest.mark.parametrize(
    "time",
    ["0001-01-01T00:00:00Z", "0002-01-01T00:00:00+05:00", -62_135_596_800, -62_135_596_800_000],
)
def test_a_time_that_was_never_set_is_null(time):
    assert published_at(time) is None


@pytest.mark.parametrize("spelled", [int, float, str])
@pytest.mark.parametrize("digits", [20261201, 202612011200, 20261201120059])
def test_a_dates_digits_are_refused(digits, spelled):
    with pytest.raises(InvalidInputError, match="not a date's digits"):
        published_at(spelled(digits))


@pytest.mark.parametrize(
    ("time", "milliseconds"),
    [(0, 0), (2_026_120_112, 2_026_120_112_000), (946_684_800_001, 946_684_800_001)],
)
def test_other_numbers_are_epoch_times(time, milliseconds):
    assert published_at(time) == milliseconds
