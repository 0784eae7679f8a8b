"""One real Redis and one real Kafka for the whole run; each test gets its own namespace."""

import contextlib
import os
import uuid

import hypothesis
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import BROWSER_PATIENCE_MS, App
from tests.servers import KafkaBroker, RedisServer, program
from upwell.engine.connection import connect
from upwell.settings import Settings

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_configure():
    for name in list(os.environ):
        if name.upper().startswith("UPWELL_"):
            del os.environ[name]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter.stats.get("skipped"):
        reporter.write_line("\nNo test may be skipped in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _empty_working_folder(tmp_path_factory):
    """Keeps the developer's upwell.toml and data folder out of reach."""
    with contextlib.chdir(tmp_path_factory.mktemp("cwd")):
        yield


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(scope="session")
def kafka_bootstrap(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker.bootstrap


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    expect.set_options(timeout=BROWSER_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def settings(redis_url):
    return Settings(redis_url=redis_url, namespace=f"test-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def kafka_settings(settings, kafka_bootstrap):
    return settings.model_copy(
        update={"kafka_bootstrap_servers": [kafka_bootstrap], "kafka_partitions": 3}
    )


@pytest.fixture(params=["streams", "kafka"])
def any_bus_settings(request):
    return request.getfixturevalue("kafka_settings" if request.param == "kafka" else "settings")


@pytest.fixture
def make_app(settings):
    """Each call gives an app on a namespace of its own, with these settings changed."""
    with contextlib.ExitStack() as stack:

        def make(**changes):
            own = {"redis_url": settings.redis_url, "namespace": f"test-{uuid.uuid4().hex[:12]}"}
            return App(stack.enter_context(connect(Settings(**own | changes))))

        yield make


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def uncompacted(monkeypatch):
    monkeypatch.setattr("upwell.feedback.rows.ROW_LIMIT", 10**6)
