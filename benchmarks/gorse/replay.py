"""Plays a stretch of a log to a service over HTTP: all events before a question, then it."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import orjson

from benchmarks.baselines import K
from benchmarks.common import redis_server, settings_for
from benchmarks.gorse.client import feedback
from benchmarks.gorse.options import NO_LIKING, settings
from tests.running import service, serving, upwell
from upwell.evaluation.metrics import answer_ranks, ndcg

_BATCH, _PATIENCE_SECONDS = 5000, 600


@dataclass(frozen=True)
class Stretch:
    events: list[dict]  # the log from its start, without duplicates
    liked: np.ndarray  # by event
    questions: np.ndarray  # indices of events, as are the refreshes
    refreshes: list[int]

    @classmethod
    def of(cls, log, start, end):
        outcomes, firsts = log.ask("popular", start, end), {}
        for event in map(orjson.loads, chain.from_iterable(log.batches[0])):
            key = tuple(event[field] for field in ("user_id", "item_id", "type", "timestamp"))
            firsts.setdefault(key, event)
        events = list(firsts.values())[: len(outcomes.items)]
        names = [outcomes.item_names[item] for item in outcomes.items]
        assert [event["item_id"] for event in events] == names, "not the log that was questioned"
        return cls(events, outcomes.weights > 0, outcomes.questions, outcomes.refreshes)

    def thinned(self, step):
        return replace(self, questions=self.questions[::step])

    def from_last_refresh(self):
        last = self.refreshes[-1]
        return replace(self, questions=self.questions[self.questions >= last], refreshes=[last])

    def asked(self, field):
        return np.array([self.events[question][field] for question in self.questions])

    def play(self, send, refresh, ask):
        """`send` takes a range of events, `refresh` the next event, and `ask` a user."""
        due, sent = self.refreshes[::-1], 0
        for question in self.questions.tolist():
            while due and due[-1] <= question:
                send(range(sent, sent := due.pop()))
                refresh(sent)
            send(range(sent, sent := question))
            yield ask(self.events[question]["user_id"])

    def gains(self, lists):
        return ndcg(answer_ranks(np.array(lists), self.asked("item_id")))


def upwell_gains(stretch, items, users):
    with redis_server() as server:
        own = settings_for(server)
        with service(own, "consumer"), serving(own, wait_seconds=_PATIENCE_SECONDS) as api:
            api.timeout = _PATIENCE_SECONDS

            def post(kind, messages):
                for at in range(0, len(messages), _BATCH):
                    body = orjson.dumps(messages[at : at + _BATCH])
                    response = api.post(f"/v1/{kind}?wait=true", content=body)
                    assert response.status_code == 200, response.text

            def refresh(_):
                refreshed = upwell(own, "worker", "--once")
                assert refreshed.returncode == 0, refreshed.stderr

            def ask(user):
                response = api.get(f"/v1/users/{user}/recommendations").raise_for_status()
                return [item["item_id"] for item in response.json()["items"]]

            for kind, batches in (("items", items), ("users", users)):
                post(kind, list(map(orjson.loads, chain.from_iterable(batches))))
            lists = stretch.play(
                lambda span: post("events", stretch.events[span.start : span.stop]), refresh, ask
            )
            return stretch.gains(list(lists))


def gorse_gains(gorse, stretch, candidates):
    """By candidate. They share each cycle, so its stored lists are as long as the longest's."""
    learning = max(candidates, key=lambda each: (len(each.sources), each.cache_size))
    per_user = any(each.stores_personal_lists for each in candidates)
    known = set()

    def row(number):
        event = stretch.events[number]
        kind = event["type"] if stretch.liked[number] else NO_LIKING
        return feedback(event["user_id"], event["item_id"], kind, event["timestamp"])

    def send(span):
        """An item is dated by its first event, for Gorse's list of the latest items."""
        rows = list(map(row, span))
        firsts = {each["ItemId"]: each["Timestamp"] for each in reversed(rows)}
        new = sorted(firsts.keys() - known)
        gorse.send(({"ItemId": item, "Timestamp": firsts[item]} for item in new), "items")
        known.update(new)
        gorse.send(rows)

    def refresh(number):
        now = stretch.events[number - 1]["timestamp"] // 1000
        gorse.refresh(settings(learning, candidates, now), per_user=per_user)

    def ask(user):
        lists = []
        for options in candidates:
            if len(candidates) > 1:
                gorse.serve_with(settings(options))
            own = gorse.recommend(user)
            lists.append(own + [""] * (K - len(own)))
        return lists

    gorse.purge()
    answers = stretch.play(send, refresh, ask)
    return dict(zip(candidates, map(stretch.gains, zip(*answers, strict=True)), strict=True))
