"""The pages in Chromium, behind a proxy that serves Upwell under a path and says nothing of it."""

import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.harness import BROWSER_PATIENCE_MS, consuming, visit
from tests.running import serving
from upwell.settings import Settings
from upwell_services.serving.demo import DEMO_SCENARIO

PREFIX = "/tools/upwell"


@pytest.fixture(scope="module")
def api(redis_url):
    settings = Settings(redis_url=redis_url, namespace=f"test-{uuid.uuid4().hex[:12]}")
    options = {"scenarios": {DEMO_SCENARIO: {}}, "wait_seconds": 100, "deadline_seconds": 100}
    with consuming(settings), serving(settings, **options) as client:
        tent = {"item_id": "tent", "title": "Ridge tent", "attributes": {"kind": "tent"}}
        client.post("/v1/items?wait=true", json=tent)
        client.post("/v1/events?wait=true", json=visit("u", ["tent"]))
        yield client


@pytest.fixture
def site(api):
    """The prefix's URL. The test fails if anything outside it is asked for."""
    strays = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(PREFIX):
                strays.append(self.path)
                return self.send_error(404)
            reply = api.request(
                self.command,
                self.path.removeprefix(PREFIX) or "/",
                headers=self.headers.items(),
                content=self.rfile.read(int(self.headers.get("content-length", 0))),
            )
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_POST = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.shutdown()
    assert not strays


@pytest.fixture
def page(browser, site):
    with browser.new_context() as context:
        context.set_default_timeout(BROWSER_PATIENCE_MS)
        yield context.new_page()


@pytest.mark.parametrize("path", ["", "/", "/docs", "/docs/"])
def test_the_docs_can_try_a_route(page, site, path):
    page.goto(site + path, wait_until="commit")
    page.get_by_text("What is popular now").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".request-url")).to_contain_text(f"{site}/v1/trending")
    expect(page.locator(".live-responses-table")).to_contain_text("tent")
    assert page.url.startswith(f"{site}/docs#")


def test_a_program_is_redirected_to_the_docs(site):
    assert httpx.get(f"{site}/", follow_redirects=True, timeout=60).url == f"{site}/docs"


@pytest.mark.parametrize("slash", ["", "/"])
def test_the_shop_and_the_dashboard_reach_the_api(page, site, slash):
    page.goto(f"{site}/shop{slash}")
    page.locator("#picks").get_by_role("button", name="Buy Ridge tent").click()
    expect(page.get_by_role("status")).to_contain_text("Bought Ridge tent.")
    page.goto(f"{site}/dashboard{slash}")
    expect(page.locator(".health")).to_contain_text("No worker process is running")
