"""The dashboard and the storefront, in Chromium, against real services."""

import re
import uuid
from urllib.parse import urlencode

import orjson
import pytest
from playwright.sync_api import expect

from tests.harness import BROWSER_PATIENCE_MS, consuming, eventually
from tests.running import serving
from upwell.metrics import prometheus
from upwell.settings import Settings
from upwell_services.serving.demo import DEMO_SCENARIO

HOSTILE = '<img src="http://127.0.0.1:1/x" onerror="alert(1)"></script>' + "W" * 60
HOSTILE_ID = "a/b?c#<b>&"
GROUPS = {
    "tea": [HOSTILE_ID, *(f"tea-{n}" for n in range(7))],
    "ski": [f"ski-{n}" for n in range(8)],
}
READ, WRITE = {"Authorization": "Bearer reader"}, {"Authorization": "Bearer writer"}
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def shop(redis_url):
    """Keys, an experiment and two taste groups. Skis are the more popular, and no worker runs."""
    settings = Settings(redis_url=redis_url, namespace=f"test-{uuid.uuid4().hex[:12]}")
    options = {
        "read_keys": "reader",
        "write_keys": "writer",
        "scenarios": {DEMO_SCENARIO: {}},
        "experiments": {HOSTILE: {"variants": {"old": {}, "new": {}}}},
        "wait_seconds": 100,
        "deadline_seconds": 100,
    }
    items = [
        {
            "item_id": id_,
            "title": HOSTILE if id_ == HOSTILE_ID else id_,
            "categories": [group],
            "attributes": {"kind": id_},
        }
        for group, ids in GROUPS.items()
        for id_ in ids
    ]
    events = [
        {"user_id": f"{group}-fan-{n}", "item_id": id_, "type": "buy"}
        for group, fans in (("tea", 4), ("ski", 12))
        for n in range(fans)
        for id_ in GROUPS[group]
    ]
    with consuming(settings) as connection, serving(settings, **options) as client:
        mistakes = [{"user_id": "u", "item_id": "i", "type": t} for t in ("x" * 5000, HOSTILE)]
        connection.bus.publish("events", [(b"u", orjson.dumps(each)) for each in mistakes])
        for kind, messages in (("items", items), ("events", events)):
            reply = client.post(f"/v1/{kind}?wait=true", json=messages, headers=WRITE)
            assert reply.status_code == 200
        eventually(lambda: len(list(connection.bus.dead_letters())) == 2)
        yield client


@pytest.fixture
def visit(browser):
    """Opens a page at a phone's width. The test fails if it errs, or calls another origin."""
    context = browser.new_context(viewport=PHONE, reduced_motion="reduce")
    context.set_default_timeout(BROWSER_PATIENCE_MS)
    page, faults = context.new_page(), []

    def visit(client, path, *, keys=True, allowed=None):
        def check_message(message):
            if message.type == "error" and not (allowed and re.search(allowed, message.text)):
                faults.append(message.text)

        origin = str(client.base_url.join("/"))
        page.on("console", check_message)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        if keys:
            page.add_init_script(
                "sessionStorage['upwell-read-key'] = 'reader';"
                "sessionStorage['upwell-write-key'] = 'writer'"
            )
        policy = page.goto(origin + path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        return page

    yield visit
    context.close()
    assert not faults


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Continue").click()


def assert_fits_and_is_text(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("main img").count() == 0


def test_buying_changes_the_shelves_and_says_why(visit, shop):
    page = visit(shop, "shop")
    picks = page.locator("#picks .name")
    expect(picks).to_have_text([re.compile("^ski")] * 6)

    page.locator("#departments").get_by_role("button", name="tea").click()
    expect(picks.first).not_to_contain_text("ski")
    bought = picks.first.text_content()
    page.locator("#picks").get_by_role("button", name=f"Buy {bought}").click()
    expect(page.get_by_role("status")).to_contain_text(f"Bought {bought}.")
    page.get_by_role("button", name="Everything").click()
    expect(page.locator("#best .name").first).to_contain_text("ski")
    expect(page.locator("#picks .why").first).to_contain_text(
        f"your {HOSTILE_ID if bought == HOSTILE else bought}"
    )
    assert picks.first.text_content().startswith(("tea", "<img"))
    assert bought not in picks.all_text_contents()
    assert_fits_and_is_text(page)

    page.get_by_role("button", name="Start over").click()
    expect(picks).to_have_text([re.compile("^ski")] * 6)


def test_the_storefront_asks_for_each_key_and_a_hostile_title_stays_text(visit, shop):
    event = {"user_id": "x", "item_id": HOSTILE_ID, "type": "share"}
    shares = [event | {"user_id": f"sharer-{n}"} for n in range(3)]
    assert shop.post("/v1/events?wait=true", json=shares, headers=WRITE).status_code == 200
    page = visit(shop, "shop", keys=False, allowed="status of 401")
    enter_key(page, "reader")
    page.locator("#departments").get_by_role("button", name="tea").click()
    page.locator("#picks").get_by_role("button", name=f"View {HOSTILE}").click()
    expect(page.get_by_role("dialog")).to_contain_text("Enter a write key")
    enter_key(page, "writer")
    expect(page.locator("#alternatives header")).to_contain_text(HOSTILE)
    expect(page.get_by_role("status")).to_contain_text(HOSTILE)
    assert_fits_and_is_text(page)


def test_the_dashboard_shows_nothing_without_a_read_key(visit, shop):
    page = visit(shop, "dashboard", keys=False, allowed="status of 40[13]")
    enter_key(page, "writer")
    expect(page.get_by_role("dialog")).to_contain_text("That is not a read key")
    expect(page.locator("main")).to_have_text("Loading…", use_inner_text=True)
    enter_key(page, "reader")
    expect(page.locator(".tiles")).to_contain_text("2 rejected")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    page.reload()
    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(page.locator(".tiles")).to_have_count(0)


def test_every_view_shows_its_data_as_text(visit, shop):
    page = visit(shop, "dashboard")
    view = page.locator("#view")
    expect(page.locator(".health")).to_contain_text("No worker process is running")
    expect(page.locator(".legend").first).to_contain_text("buy")
    expect(page.locator(".plot svg").first).to_be_visible()
    assert_fits_and_is_text(page)
    for name, shown in (
        ("Switch", "The rules are serving"),
        ("Experiments", HOSTILE),
        ("Dead letters", "The latest 2 of 2"),
        ("Explorer", "Trending now"),
    ):
        page.get_by_role("link", name=name).click()
        expect(view).to_contain_text(shown)
        assert_fits_and_is_text(page)

    page.get_by_role("textbox", name="Id").fill("tea-fan-0")
    page.get_by_role("button", name="Show").click()
    expect(view).to_contain_text("8 events")
    assert_fits_and_is_text(page)
    view.get_by_role("link", name=HOSTILE).click()
    expect(view.get_by_role("heading").first).to_have_text(HOSTILE)
    expect(view.locator(".entries li").first).to_contain_text(re.compile("tea-.* with <img"))
    assert page.url.endswith(urlencode({"item": HOSTILE_ID}))
    assert_fits_and_is_text(page)


def test_percentiles_come_from_buckets_summed_over_minutes(visit, shop):
    minutes = [{"ms:2": 50, "ms:10": 40, "ms_sum": 1e9}, {"ms:10": 5, "ms:100": 4, "ms:inf": 1}]
    found = visit(shop, "dashboard").evaluate(
        """async (minutes) => {
            const { merged, quantile } = await import("/pages/counters.js");
            return [0.5, 0.95, 0.99, 1].map((share) => quantile(merged(minutes), "ms", share));
        }""",
        minutes,
    )
    assert found == [2, 10, 100, float("inf")]


def test_an_empty_server_has_no_storefront_and_its_dashboard_admits_an_outage(visit, settings):
    with serving(settings) as client:
        for path in ("/shop", "/pages/shop.html", "/pages/..%2Fsite.py"):
            assert client.get(path).status_code == 404
        page = visit(client, "dashboard", keys=False, allowed="net::ERR_")
        expect(page.locator("#view")).to_contain_text("No events in this period")
    expect(page.get_by_role("alert")).to_contain_text("What is shown is out of date")


def test_dead_letters_are_the_latest_first_and_bounded(shop):
    assert shop.get("/v1/dead-letters").status_code == 401
    assert shop.get("/v1/dead-letters?n=101", headers=READ).status_code == 422
    newer, older = shop.get("/v1/dead-letters", headers=READ).json()["letters"]
    assert orjson.loads(newer["message"])["type"] == HOSTILE
    assert (len(older["message"]), older["truncated"]) == (2000, True)
    one = shop.get("/v1/dead-letters?n=1", headers=READ).json()
    assert one == {"count": 2, "letters": [newer]}


def test_every_metric_is_documented(request):
    manual = (request.config.rootpath / "docs" / "operations.md").read_text()
    names = re.findall(r"^# TYPE (\w+)", prometheus.exposition({}, {}).decode(), re.MULTILINE)
    assert len(names) > 20
    assert [name for name in names if f"`{name}" not in manual] == []
