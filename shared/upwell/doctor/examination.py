"""Runs every check whose servers answer."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from upwell.bus.streams import StreamsBus
from upwell.doctor import clocks, configuration, data, services, traffic
from upwell.doctor.findings import Finding, Report, fault
from upwell.doctor.kafka import WatchedTopics
from upwell.engine.connection import redis_url
from upwell.errors import UnavailableError, UpwellError
from upwell.settings import Settings
from upwell.store.server import Server
from upwell.store.watched import WatchedStore

_TIMEOUT_SECONDS = 5.0
_REMEDIES = {
    "redis-unreachable": "Start Redis, or check redis_url and the network.",
    "redis-refused": "Check redis_url, the data folder and the account: see docs/production.md.",
    "kafka-unreachable": "Start Kafka, or check kafka_bootstrap_servers, kafka.tls, and that this"
    " host can reach the brokers' advertised listeners.",
    "kafka-refused": "Check the [kafka] settings and the ACLs: see docs/production.md.",
}

Part = TypeVar("Part")
Check = Callable[[Part], Iterable[Finding]]


def examine(settings: Settings, wait_seconds: float) -> Report:
    """`wait_seconds` is how long a service may seem missing or stuck before it is reported."""
    report, on_kafka = Report(), bool(settings.kafka_bootstrap_servers)

    def run(name: str, check: Check[Part], part: Part | None) -> None:
        if part is None:
            report.skipped.append(name)
        else:
            _run(report, name, partial(check, part))

    def watch(name: str, check: Check[Part], part: Part | None) -> None:
        run(name, lambda own: services.lasting(partial(check, own), wait_seconds), part)

    run("keys", configuration.check_keys, settings)
    with contextlib.ExitStack() as stack:
        store, topics = _reach(report, "redis", lambda: _open_store(settings, stack)), None
        if on_kafka:
            topics = _reach(report, "kafka", lambda: _open_topics(settings, stack, report))
            run("topics", WatchedTopics.check_configuration, topics)
        server = store.server if store else None
        run("eviction", configuration.check_eviction, server)
        run("persistence", partial(configuration.check_persistence, settings=settings), server)
        run("settings", partial(configuration.check_namespace, settings=settings), store)
        run("clocks", clocks.check_clocks, store)
        run("data", partial(data.check_data, settings=settings), store)
        run("requests", traffic.check_requests, store)
        bus = topics if on_kafka else StreamsBus(server) if server else None
        run("dead letters", partial(_check_letters, settings=settings), bus)

        watch("services", services.check_services, store)
        progress = services.Progress(store, bus.backlog) if store and bus else None
        watch("lag", services.Progress.check, progress)
        watch("models", partial(services.check_models, settings=settings), store)
    report.findings.sort(key=lambda finding: finding.severity)
    return report


def _run(report: Report, name: str, check: Callable[[], Iterable[Finding]]) -> None:
    before = len(report.findings)
    try:
        report.findings.extend(check())
    except PermissionError:
        report.skipped.append(name)
    except UpwellError as error:
        remedy = "Check the server and the account's permissions, then run the doctor again."
        report.findings.append(fault("check-failed", f"Could not check {name}. {error}", remedy))
    else:
        if len(report.findings) == before:
            report.passed.append(name)


def _reach(report: Report, name: str, opening: Callable[[], Part | None]) -> Part | None:
    try:
        part = opening()
    except UpwellError as error:
        code = f"{name}-unreachable" if isinstance(error, UnavailableError) else f"{name}-refused"
        report.findings.append(fault(code, str(error), _REMEDIES[code]))
        return None
    report.passed.append(name)
    return part


def _open_store(settings: Settings, stack: contextlib.ExitStack) -> WatchedStore:
    try:
        url = redis_url(settings)
    except UpwellError as error:
        raise UnavailableError(str(error)) from None
    server = Server(url, settings.namespace, _TIMEOUT_SECONDS)
    store = WatchedStore(stack.enter_context(contextlib.closing(server)))
    store.check_format()
    return store


def _open_topics(
    settings: Settings, stack: contextlib.ExitStack, report: Report
) -> WatchedTopics | None:
    topics = stack.enter_context(contextlib.closing(WatchedTopics(settings)))
    report.findings += (missing := list(topics.check_presence()))
    return None if missing else topics


def _check_letters(bus: StreamsBus | WatchedTopics, settings: Settings) -> Iterable[Finding]:
    return traffic.check_letters(bus.last_letters(traffic.LETTERS), settings)
