"""Ways to name and to read a model's arrays."""

import numpy as np

from upwell.base.arrays import Array, Arrays, Items, Mask


def within(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part_of(prefix: str, arrays: Arrays) -> Arrays:
    """Undoes `within`. Kernels get writable arrays only, so that each is compiled once."""
    return {
        name.removeprefix(f"{prefix}."): np.require(array, requirements=["C", "A", "W"])
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }


def by_item(table: Array, items: Items, missing: float = 0) -> Array:
    """The rows of `table` for these items, some of which may be newer than it."""
    rows = table.take(items, axis=0, mode="clip")
    rows[items >= len(table)] = missing
    return rows


def places_in(ascending: Array, wanted: Array) -> tuple[Array, Mask]:
    """For each wanted value: an index into `ascending`, which is not empty, and if it is there."""
    places = np.minimum(ascending.searchsorted(wanted), len(ascending) - 1)
    return places, ascending[places] == wanted
