"""The settings that the counts depend on are stored, so that every service reads events alike."""

from functools import lru_cache
from typing import Any

import orjson

from upwell.errors import UpwellError
from upwell.feedback.rating_scale import inferred_scale
from upwell.settings import Settings
from upwell.store.store import Store

_SERVICES = ("consumer", "worker", "serving")


def packed(settings: Settings) -> bytes:
    return orjson.dumps(
        [settings.event_weights, settings.rating_scale], option=orjson.OPT_SORT_KEYS
    )


@lru_cache(4)
def unpacked(stored: bytes) -> tuple[dict[str, float], Any]:
    weights, scale = orjson.loads(stored)
    return weights, scale and tuple(scale)


def as_agreed(settings: Settings, stored: bytes) -> Settings:
    """With the weights and the scale that the counts rest on."""
    weights, scale = unpacked(stored or packed(settings))
    agreed = {"event_weights": settings.event_weights | weights, "rating_scale": scale}
    return settings.model_copy(update=agreed)


def agree(store: Store, settings: Settings) -> None:
    """Store these settings, or refuse them if counts or running services rest on others."""
    while True:
        state = store.state()
        weights, scale = unpacked(state.learning or packed(settings))
        if state.began or any(map(store.heartbeats.alive, _SERVICES)):
            own = settings.event_weights
            conflicts = [
                f"event_weights.{name} is {own[name]:g} here and {weight:g} in Redis"
                for name, weight in weights.items()
                if own.get(name, weight) != weight
            ]
            # Setting the scale that was inferred, or one for ratings yet to come, changes no count.
            harmless = scale is None and (
                not state.ratings or settings.rating_scale == inferred_scale(state.ratings)
            )
            if settings.rating_scale != scale and not harmless:
                conflicts.append(
                    f"rating_scale is {settings.rating_scale} here and {scale} in Redis"
                )
            if conflicts:
                raise UpwellError(
                    f"These settings conflict with the namespace's: {'; '.join(conflicts)}."
                    " Use the same, or run `upwell rebuild` with the new ones first."
                )
        agreed = packed(
            settings.model_copy(update={"event_weights": weights | settings.event_weights})
        )
        if agreed == state.learning or store.swap_learning(state.learning, agreed):
            return
