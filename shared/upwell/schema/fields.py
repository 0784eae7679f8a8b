"""The fields of messages, sorted by what they hold, for code that builds messages from others."""

from upwell.schema.messages import SHAPES, Kind

LIST_FIELDS = ("categories", "tags", "interests", "follows")
OBJECT_FIELDS = ("context", "attributes")
BOOLEAN_FIELDS = ("available", "deleted", "visitor_only")
TEXT_FIELDS = ("title", "description", "url", "image_url")

# A message needs one id of each group.
NEEDED_IDS: dict[Kind, list[tuple[str, ...]]] = {
    "events": [("item_id",), ("user_id", "anonymous_id", "session_id")],
    "items": [("item_id",)],
    "users": [("user_id",)],
}


def fields_of(kind: Kind) -> list[str]:
    return list(SHAPES[kind].__annotations__)
