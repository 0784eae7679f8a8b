"""Reads `redis_url`. No error here quotes it, since it may hold a password."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import redis

from upwell.errors import UpwellError
from upwell.store.node import Options

_SENTINEL = "+sentinel"
_parse: Callable[[str], Options] = redis.connection.parse_url


class Location(NamedTuple):
    options: Options
    service: str  # the name under which the sentinels know the primary
    sentinels: list[Options]


def locate(url: str, timeout: float) -> Location:
    try:
        return _locate(url, {"socket_timeout": timeout, "socket_connect_timeout": timeout})
    except (ValueError, TypeError, redis.RedisError):
        raise UpwellError(
            "redis_url must be a redis://, rediss://, unix:// or redis+sentinel://HOSTS/NAME URL,"
            " with options that redis-py knows and its password percent-encoded"
        ) from None


def _locate(url: str, timeouts: Options) -> Location:
    parts = urlsplit(url)
    if parts.scheme != "unix" and "@" in parts.path + parts.query.split("=")[0] + parts.fragment:
        raise ValueError("part of the password would be taken for the host")
    if not parts.scheme.endswith(_SENTINEL):
        return Location(_checked(_parse(url) | timeouts), "", [])

    scheme = parts.scheme.removesuffix(_SENTINEL)
    user, _, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.lstrip("/").partition("/")
    if not service:
        raise ValueError("the service has no name")
    options = _parse(f"{scheme}://{user}@/{database}?{parts.query}") | timeouts
    own = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinels = [
        options | own | {"db": 0, "port": 26379} | _parse(f"{scheme}://{host}")
        for host in hosts.split(",")
    ]
    return Location(_checked(options), unquote(service), sentinels)


def _checked(options: Options) -> Options:
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not Path(options[name]).is_file():
            raise UpwellError(f"redis_url: {name} names {options[name]}, which is not a file")
    redis.ConnectionPool(**options).make_connection()  # refuses an unknown option; sends nothing
    return options
