"""A publishable key learns nothing of private fields, or of items that are withheld."""

import pytest

from tests.harness import DAY, anonymous, event, visit
from upwell.engine.recommender import recommend
from upwell.errors import ForbiddenError, InvalidInputError
from upwell.schema.messages import now_ms
from upwell.schema.queries import Query

SCENARIOS = {
    "misspelt": {"filter": {"margins": 1}},
    "mistyped": {"bury": {"margin": "high"}},
    "capped": {"max_per": {"margins": 1}},
    "dated": {"filter": {"published_at": {"gt": {"$item": "supplier"}}}},
    "internal": {"fields": ["price", "margin"]},
    "dearer": {"filter": {"margin": {"gt": {"$item": "margin"}}}},
}
CHEAPER = {"price": {"lt": {"$item": "price"}}}


def item(name, price, **more):
    attributes = {"price": price, "margin": price, "supplier": "Acme", "brands": "x"}
    return {"item_id": name, "title": f"thing {name}", "attributes": attributes} | more


@pytest.fixture
def shop(make_app):
    app = make_app(scenarios=SCENARIOS)
    coming = {"published_at": now_ms() + DAY}
    app.send(
        [
            item("coming", 25, group_id="g", **coming),
            item("draft", 25, available=False, **coming),
            item("sold-out", 25, available=False),
            item("gone", 25),
            item("a", 10),
            item("b", 20, group_id="g"),
            item("c", 30),
        ],
        "items",
    )
    app.send([{"item_id": "gone", "deleted": True}], "items")
    app.send([e for n in range(5) for e in visit(f"u{n}", ["b", "gone", "c"])])
    return app


def as_page(app, **options):
    (answer,) = recommend(app.mirror, [Query(**options).decided(visitors_only=True)])
    return answer if isinstance(answer, Exception) else answer["items"]


def test_a_page_cannot_tell_a_withheld_item_from_an_unknown_one(shop):
    for name in ("coming", "gone", "unheard-of"):
        shop.send([anonymous(name, name, page_trust="none")])
        listed = as_page(shop, anonymous_id=name, explain=True)
        assert listed == as_page(shop, anonymous_id="nobody", explain=True)
        assert as_page(shop, candidates=[name]) == []


def test_a_scenario_gives_a_page_only_its_publishable_fields(shop):
    assert set(shop.ask(scenario="internal")["items"][0]) == {"item_id", "score", "price", "margin"}
    assert set(as_page(shop, scenario="internal")[0]) == {"item_id", "score", "price"}


@pytest.mark.parametrize(
    "options",
    [
        {"filter": {"title": "x"}},
        {"filter": {"brand": "x"}},
        {"max_per": {"url": 1}},
        {"filter": {"price": {"$item": "image_url"}}},
        *({"scenario": name} for name in ("misspelt", "mistyped", "capped", "dated")),
    ],
)
def test_no_error_names_a_private_field_or_value(shop, options):
    error = as_page(shop, items=["a"], **options)
    assert isinstance(error, InvalidInputError)
    assert not any(word in str(error) for word in ("margin", "supplier", "Acme", "brands", "group"))


def test_a_read_key_is_told_the_cause(shop):
    with pytest.raises(InvalidInputError, match="did you mean 'margin'"):
        shop.ask(scenario="misspelt")


@pytest.mark.parametrize("name", ["coming", "draft", "gone"])
@pytest.mark.parametrize("options", [{}, {"filter": CHEAPER}, {"scenario": "dearer"}])
def test_a_withheld_anchor_is_like_an_unknown_one(shop, name, options):
    assert as_page(shop, items=[name], **options) == as_page(shop, items=["never"], **options)


def test_a_sold_out_anchor_works_and_a_read_key_may_preview(shop):
    shown = as_page(shop, items=["sold-out"], filter=CHEAPER)
    assert {each["item_id"] for each in shown} == {"a", "b"}
    assert set(shop.ids(items=["draft"], filter=CHEAPER)) == {"a", "b"}


def test_a_withheld_variant_is_not_given_away(shop):
    assert as_page(shop, exclude=["coming"]) == as_page(shop)
    shop.send([event(None, "b", anonymous_id="visitor", minute=50)])
    assert "coming" in str(shop.ask("visitor", explain=True))
    assert "coming" not in str(as_page(shop, user_id="visitor", explain=True))


def test_a_page_cannot_find_out_which_attributes_users_have(shop):
    shop.change_user("ann", attributes={"income": 10})
    answers = [as_page(shop, filter={"price": {"$user": name}}) for name in ("income", "other")]
    assert answers == [[], []]


@pytest.mark.parametrize("options", [{"category": "tea"}, {"max_age": "1d"}])
def test_an_option_that_tests_a_private_field_is_forbidden(make_app, options):
    app = make_app(publishable_fields=["title"])
    assert isinstance(as_page(app, **options), ForbiddenError)
