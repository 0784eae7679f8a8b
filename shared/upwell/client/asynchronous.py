"""The client's methods. The blocking client runs these same ones."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, Self, Unpack, cast

from upwell.client.buffer import Buffer
from upwell.client.config import Config
from upwell.client.failures import DeliveryError, RefusedError, Undelivered
from upwell.client.http import Http, as_body, segment
from upwell.client.sending import Sender
from upwell.client.shapes import (
    Event,
    Id,
    Item,
    Options,
    Query,
    Scalar,
    TrendingOptions,
    User,
    UserExport,
)
from upwell.client.stamping import Messages, sealed
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.messages import Kind
from upwell.schema.replies import (
    Absence,
    Accepted,
    Experiments,
    Interests,
    Ratings,
    Recommendations,
    Scenarios,
    Strategies,
)

Arguments = ParamSpec("Arguments")


class AsyncClient(Config):
    """For one asyncio loop. Close it, or use `async with`, so that tracked events are sent."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._http = Http(self)
        self._sender = Sender(self, self._http)
        self._buffer = Buffer(self, self._sender)
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def track(self, events: Event | Iterable[Event], /) -> None:
        """Queue events for the background; waits only while the buffer is full.

        Once they are queued, raises DeliveryError for any that have failed so far, unless
        `on_error` took them.
        """
        invalid: list[Undelivered] = []
        try:
            await self._buffer.add(sealed("events", events, invalid))
        finally:
            self._buffer.report(invalid)
        self._buffer.raise_undelivered()

    async def flush(self) -> None:
        """Return once everything tracked so far is on the bus, or raise DeliveryError."""
        await self._buffer.drain()
        self._buffer.raise_undelivered()

    async def close(self) -> None:
        """Flush, and let go of the connections."""
        self._closed = True
        try:
            await self._buffer.close()
        finally:
            await self._sender.close()
            await self._http.close()
        self._buffer.raise_undelivered()

    async def send_events(
        self, events: Event | Iterable[Event], /, *, wait: bool = False
    ) -> Accepted:
        """Send now. With `wait`, return once every list reflects them."""
        return await self._send("events", events, wait)

    async def send_items(self, items: Item | Iterable[Item], /, *, wait: bool = False) -> Accepted:
        """Declare or change items. Fields left out stay as they are; None clears one."""
        return await self._send("items", items, wait)

    async def send_users(self, users: User | Iterable[User], /, *, wait: bool = False) -> Accepted:
        """Declare or change users. Fields left out stay as they are; None clears one."""
        return await self._send("users", users, wait)

    async def delete_item(self, item_id: Id, *, wait: bool = False) -> Accepted:
        # A message, since the DELETE route has no `updated_at` to make a late retry harmless.
        return await self._send("items", {"item_id": item_id, "deleted": True}, wait)

    async def delete_user(self, user_id: Id, *, wait: bool = False) -> Accepted:
        """Erase the profile and events of the account with this id, or else of the visitor."""
        await self._buffer.drain()
        return await self._send("users", {"user_id": user_id, "deleted": True}, wait)

    async def delete_visitor(self, visitor_id: Id, *, wait: bool = False) -> Accepted:
        """Erase a visitor's events, even if an account has the same id."""
        await self._buffer.drain()
        erasure = {"user_id": visitor_id, "deleted": True, "visitor_only": True}
        return await self._send("users", erasure, wait)

    async def merge(self, user_id: Id, visitor_id: Id, *, wait: bool = False) -> Accepted:
        """Join a visitor's history to an account."""
        await self._buffer.drain()
        # A message, so that a late retry cannot take a shared device back from its next user.
        return await self._send("users", {"user_id": user_id, "merge_from": visitor_id}, wait)

    async def recommend(self, user_id: Id, **options: Unpack[Options]) -> Recommendations:
        """A user's or visitor's personal list."""
        path = f"/v1/users/{segment(user_id)}/recommendations"
        return cast(Recommendations, await self._http.read(path, options))

    async def similar(self, item_id: Id, **options: Unpack[Options]) -> Recommendations:
        """Items that go with this one."""
        path = f"/v1/items/{segment(item_id)}/similar"
        return cast(Recommendations, await self._http.read(path, options))

    async def trending(self, **options: Unpack[TrendingOptions]) -> Recommendations:
        """What is popular now."""
        return cast(Recommendations, await self._http.read("/v1/trending", options))

    async def query(self, **query: Unpack[Query]) -> Recommendations:
        """The general form: a user, a basket, candidates to re-rank, or any mix of them."""
        body = as_body(query)
        return cast(Recommendations, await self._http.read("/v1/recommendations", body=body))

    async def pages(
        self,
        ask: Callable[Arguments, Awaitable[Recommendations]],
        /,
        *subject: Arguments.args,
        **options: Arguments.kwargs,
    ) -> AsyncIterator[Recommendations]:
        """Each page of a list in turn: `client.pages(client.recommend, "ann", n=20)`."""
        while True:
            page = await ask(*subject, **options)
            options["cursor"] = page["next_cursor"]
            yield page
            if not options["cursor"]:
                return

    async def why_not(self, item_id: Id, **query: Unpack[Query]) -> Absence:
        """Why an item is, or is not, in the list that `query` asks for."""
        body = as_body({"item_id": item_id, **query})
        return cast(Absence, await self._http.read("/v1/why-not", body=body))

    async def ratings(
        self,
        user_id: Id,
        items: Sequence[Id],
        *,
        context: Mapping[str, Scalar] | None = None,
        strategy: str | None = None,
    ) -> Ratings:
        """The rating that a user would give each item, from `rating-blend` by default."""
        query = {"user_id": user_id, "items": items, "context": context, "strategy": strategy}
        return cast(Ratings, await self._http.read("/v1/ratings", body=as_body(query)))

    async def interests(self, user_id: Id, field: str, *, n: int | None = None) -> Interests:
        """The values of an item field, such as brands, that a user would like."""
        path = f"/v1/users/{segment(user_id)}/interests"
        return cast(Interests, await self._http.read(path, {"field": field, "n": n}))

    async def get_item(self, item_id: Id) -> Item | None:
        return cast(Item | None, await self._find(f"/v1/items/{segment(item_id)}"))

    async def get_user(self, user_id: Id) -> User | None:
        return cast(User | None, await self._find(f"/v1/users/{segment(user_id)}"))

    async def export_user(self, user_id: Id) -> UserExport:
        """Everything that is held about a user."""
        return cast(UserExport, await self._http.read(f"/v1/users/{segment(user_id)}/export"))

    async def export_visitor(self, visitor_id: Id) -> UserExport:
        """Everything that is held about a visitor, even if an account has the same id."""
        return cast(UserExport, await self._http.read(f"/v1/visitors/{segment(visitor_id)}/export"))

    async def strategies(self) -> Strategies:
        return cast(Strategies, await self._http.read("/v1/strategies"))

    async def scenarios(self) -> Scenarios:
        return cast(Scenarios, await self._http.read("/v1/scenarios"))

    async def experiments(self) -> Experiments:
        return cast(Experiments, await self._http.read("/v1/experiments"))

    async def healthy(self) -> bool:
        """Whether the serving process is alive. Asks once."""
        return await self._answers("/healthz")

    async def ready(self) -> bool:
        """Whether it can serve lists. Asks once."""
        return await self._answers("/readyz")

    async def _send(self, kind: Kind, messages: Messages, wait: bool) -> Accepted:
        if self._closed:
            raise UpwellError("The client is closed.")
        invalid: list[Undelivered] = []
        valid = list(sealed(kind, messages, invalid))
        accepted, undelivered = await self._sender.send(kind, valid, wait=wait)
        if invalid or undelivered:
            raise DeliveryError(invalid + undelivered)
        return accepted

    async def _find(self, path: str) -> Any:
        try:
            return await self._http.read(path)
        except RefusedError as error:
            if error.status != 404:
                raise
        return None

    async def _answers(self, path: str) -> bool:
        try:
            await self._http.once("GET", path)
        except UnavailableError:
            return False
        return True
