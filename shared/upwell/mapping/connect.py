"""Reads what Kafka Connect's JSON converter writes, with or without its schema."""

import base64
from decimal import Decimal
from typing import Any

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
# PostgreSQL's log leaves out a long value that an update did not change.
_UNCHANGED = ("__debezium_unavailable_value", ["__debezium_unavailable_value"])


def unwrapped(document: Any) -> Any:
    """The payload, with its decimals as numbers and its unchanged columns left out."""
    if isinstance(document, dict) and document.keys() == {"schema", "payload"}:
        return _plain(document["payload"], document["schema"] or {})
    return _plain(document, {})


def _plain(value: Any, schema: dict[str, Any]) -> Any:
    if isinstance(value, str) and schema.get("name") == _DECIMAL:
        return _number(value, schema["parameters"]["scale"])
    if not isinstance(value, dict):
        return value
    if value.keys() == {"scale", "value"} and isinstance(value["value"], str):
        return _number(value["value"], value["scale"])  # Debezium's VariableScaleDecimal
    schemas = {field["field"]: field for field in schema.get("fields", ())}
    return {
        name: _plain(own, schemas.get(name, {}))
        for name, own in value.items()
        if own not in _UNCHANGED
    }


def _number(encoded: str, scale: int | str) -> int | float:
    """A whole number stays an integer, since NUMERIC(10, 0) is a common primary key."""
    unscaled = int.from_bytes(base64.b64decode(encoded, validate=True), signed=True)
    return float(Decimal(unscaled).scaleb(-int(scale))) if int(scale) else unscaled
