"""What the samplers of both models share: their settings, their seed, and labelled draws."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from tallymc.errors import InputError


def whole_number(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def settled_seed(random_state: Any) -> int:
    """An integer that stands for `random_state`, so that it can be saved with the fit."""
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return int(np.random.default_rng(random_state).integers(2**32))
    whole_number("random_state", random_state, 0)
    return int(random_state)


def by_draw(
    arrays: Mapping[str, np.ndarray],
    dims: Mapping[str, tuple[str, ...]] | None = None,
    coords: Mapping[str, np.ndarray] | None = None,
) -> xr.Dataset:
    """Label (chain, draw, ...) arrays for ArviZ. One that is not in `dims` is a number a draw."""
    dims, coords = dims or {}, coords or {}
    dataset = xr.Dataset(
        {name: (("chain", "draw", *dims.get(name, ())), array) for name, array in arrays.items()}
    )
    return dataset.assign_coords(
        {str(dim): coords.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
    )


def free_label_dimension() -> None:
    """Let `az.summary` and `az.psense_summary` tabulate a trace with a dimension named "label".

    ArviZ 1 stacks a table's rows along a scratch dimension that it also calls "label", and fails on
    the clash. Those functions have no option for it, so its default is renamed; no output shows it.
    """
    from arviz_base import dataset_to_dataframe

    dataset_to_dataframe.__defaults__ = tuple(
        "stacked_label" if default == "label" else default
        for default in dataset_to_dataframe.__defaults__
    )
