"""The Python client. It loads none of the numeric libraries; see docs/clients.md."""

from upwell.client.asynchronous import AsyncClient
from upwell.client.blocking import Client
from upwell.client.failures import DeliveryError, RefusedError, Undelivered
from upwell.client.shapes import Event, Item, Options, Query, User
from upwell.errors import InvalidInputError, UnavailableError, UpwellError
from upwell.schema.replies import Recommendations

__all__ = [
    "AsyncClient",
    "Client",
    "DeliveryError",
    "Event",
    "InvalidInputError",
    "Item",
    "Options",
    "Query",
    "Recommendations",
    "RefusedError",
    "UnavailableError",
    "Undelivered",
    "UpwellError",
    "User",
]
