"""What every route is declared with, and works on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from upwell.engine.connection import Connection
from upwell.errors import InvalidInputError
from upwell.schema.queries import validated
from upwell_services.serving.access import Right
from upwell_services.serving.http import Handler, Request, Route
from upwell_services.serving.lists import Lists
from upwell_services.serving.page_limits import PageListLimits
from upwell_services.serving.webhooks import Webhooks
from upwell_services.serving.writes import Writes

OBJECT = {200: dict[str, Any]}

Body = TypeVar("Body", bound=BaseModel)


@dataclass(frozen=True)
class Backend:
    connection: Connection
    lists: Lists
    writes: Writes
    webhooks: Webhooks
    page_lists: PageListLimits


class Routes(list[Route]):
    def add(self, line: str, right: Right | None, **more: Any) -> Callable[[Handler], Handler]:
        """`line` is the method and the path. The handler's docstring is the route's summary."""
        method, path = line.split()

        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, handler.__doc__ or "", right, **more))
            return handler

        return declare


def body_of(request: Request, shape: type[Body]) -> Body:
    for name in request.parameters:
        raise InvalidInputError(name, "this route takes its options in the body")
    return validated(shape, request.body)
