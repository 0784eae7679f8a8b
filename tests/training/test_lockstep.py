import numpy as np
import pytest

from upwell.feedback.eventlog import EventLog
from upwell.feedback.taste import Weighting
from upwell.schema.layout import BUILT_IN_TYPES, RECORD
from upwell.settings import Settings
from upwell.training.lockstep import flagged

PEOPLE, GROUPS, GROUP_ITEMS, DAY = 2000, 20, 50, 86_400_000
ITEMS = GROUPS * GROUP_ITEMS
TARGET, STORY, FIRST_BOT = GROUP_ITEMS - 1, ITEMS, 10_000
WEIGHTING = Weighting.of(Settings(rating_scale=(1, 5)), [], b"")


class Site:
    """People who each keep to one group of items, and favour its first ones."""

    def __init__(self):
        self.random, self.rows = np.random.default_rng(1), []
        odds = 1 / np.arange(1, GROUP_ITEMS + 1)
        for user in range(PEOPLE):
            own = self.random.choice(GROUP_ITEMS, self.random.integers(1, 20), p=odds / odds.sum())
            self.visit(user, user % GROUPS * GROUP_ITEMS + own)

    def visit(self, user, items, days=30, kind="view"):
        """At some moment of the last `days`."""
        start = 30 * DAY - self.random.integers(days * DAY)
        for step, item in enumerate(items):
            self.rows.append((user, item, start + step, BUILT_IN_TYPES.index(kind)))

    def fillers(self, profile, count):
        if profile == "average":
            return [self.rows[at][1] for at in self.random.integers(len(self.rows), size=count)]
        hits = [0, GROUP_ITEMS, 2 * GROUP_ITEMS] if profile == "bandwagon" else []
        return [*hits, *self.random.integers(ITEMS, size=count)]

    def campaign(self, bots, profile="random", fillers=10, days=30, target=TARGET, kind="view"):
        for bot in bots:
            self.visit(bot, self.fillers(profile, fillers), days)
            self.visit(bot, [target], days, kind)

    def flagged(self):
        records = np.zeros(len(self.rows), RECORD)
        users, records["item"], records["time"], records["type"] = (
            np.array(self.rows, np.int64).reshape(-1, 4).T
        )
        names = np.arange(2 * FIRST_BOT, dtype=np.uint32)
        log = EventLog.of(records, users, names, np.zeros(len(names), np.uint64))
        return set(log.hashes[flagged(log, WEIGHTING)].tolist())


def bots(count):
    return set(range(FIRST_BOT, FIRST_BOT + count))


@pytest.fixture
def site():
    return Site()


def test_people_are_not_flagged(site):
    assert site.flagged() == set()


@pytest.mark.parametrize("profile", ["random", "average", "bandwagon"])
@pytest.mark.parametrize(("count", "fillers", "days"), [(20, 8, 30), (100, 50, 1)])
@pytest.mark.parametrize(("target", "kind"), [(TARGET, "view"), (0, "dislike")])
def test_a_campaign_is_flagged_and_hardly_anyone_else(
    site, profile, count, fillers, days, target, kind
):
    site.campaign(bots(count), profile, fillers, days, target, kind)
    found = site.flagged()
    assert len(found & bots(count)) >= 0.95 * count
    assert len(found - bots(count)) <= 5


@pytest.mark.parametrize("links", [1, 3, 6])
def test_a_sudden_crowd_of_readers_and_newcomers_is_not_flagged(site, links):
    for user in [*range(300), *range(PEOPLE, PEOPLE + 300)]:
        site.visit(user, range(STORY, STORY + links), days=1)
    assert site.flagged() == set()


def test_a_campaign_does_not_take_its_items_newcomers_with_it(site):
    site.campaign(bots(100), days=1, target=STORY)
    for user in range(PEOPLE, PEOPLE + 50):
        site.visit(user, [STORY], days=1)
    assert site.flagged() == bots(100)


def test_odd_histories_that_agree_on_nothing_are_not_flagged(site):
    for user in bots(400):
        site.visit(user, site.fillers("random", 60))
    assert site.flagged() == set()


def test_being_shown_one_item_is_not_agreement(site):
    site.campaign(bots(100), kind="impression")
    assert site.flagged() == set()


def test_one_account_repeating_itself_is_not_a_crowd(site):
    site.visit(FIRST_BOT, [*site.fillers("random", 20), *[TARGET] * 500])
    assert site.flagged() == set()


@pytest.mark.parametrize("kind", ["view", "impression"])
@pytest.mark.parametrize("length", [0, 1, 5, 30])
def test_a_tiny_log_flags_nobody(site, length, kind):
    site.rows.clear()
    site.visit(0, range(length), kind=kind)
    assert site.flagged() == set()
