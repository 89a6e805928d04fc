"""What a column can be: its statuses, their properties, and the priors of both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tallymc.errors import InputError

# A Beta(r, 1) rate is above 0.95 with probability 0.999.
STRENGTH = math.log(0.001) / math.log(0.95)
NOISE = "noise"


@dataclass(frozen=True)
class Property:
    """One way in which a cluster can behave in a column.

    Parameters
    ----------
    name : str, default "any"
        What messages call it.
    beta : tuple of float, optional
        The (a, b) of the Beta prior on the cluster's rate of ones. None centres the prior on the
        column's own rate.
    omega : float or "1/k", optional
        The prior probability of the property, given the status: "1/k" is one over the number of
        clusters, and None an equal share of what the other properties leave.
    omega_at : dict, optional
        Numbers that replace `omega` at a site, or in one (site, value) column.

    See Also
    --------
    Status : A class of columns, made of properties.

    Examples
    --------
    >>> import tallymc as tm
    >>> common = tm.Property("common", beta=(20, 1), omega="1/k")
    """

    name: str = "any"
    beta: tuple[float, float] | None = None
    omega: float | Literal["1/k"] | None = None
    omega_at: Mapping[Any, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        beta = (1, 1) if self.beta is None else self.beta
        if len(beta) != 2 or not all(0 < shape < math.inf for shape in beta):
            raise InputError(f"Property {self.name!r} needs two positive numbers as beta.")
        for omega in (self.omega, *self.omega_at.values()):
            if omega not in (None, "1/k") and (isinstance(omega, str) or not 0 <= omega <= 1):
                raise InputError(f"Property {self.name!r} has omega {omega!r}, not a probability.")


@dataclass(frozen=True)
class Status:
    """One class of columns.

    Parameters
    ----------
    name : str
        The status named "noise" has one rate for all rows, unless `noise="per_cluster"`.
    gamma : float
        The prior weight of the status. Each column's weights are scaled to sum to one.
    properties : sequence of Property, optional
        Each cluster has one of these in a column of this status.
    gamma_at : dict, optional
        Weights that replace `gamma` at a site, or in one (site, value) column.

    See Also
    --------
    default_statuses : The three that are used by default.

    Examples
    --------
    >>> import tallymc as tm
    >>> signal = tm.Status("signal", 0.2, [tm.Property(beta=(0.5, 0.5))])
    >>> bc = tm.BiClustering(statuses=[tm.Status("noise", 0.8), signal])
    """

    name: str
    gamma: float
    properties: Sequence[Property] = (Property(),)
    gamma_at: Mapping[Any, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.properties:
            raise InputError(f"Status {self.name!r} needs at least one property.")
        if not all(0 <= gamma < math.inf for gamma in (self.gamma, *self.gamma_at.values())):
            raise InputError(f"Status {self.name!r} has a gamma that is negative or not finite.")


def default_statuses(gamma: Sequence[float] = (0.6, 0.35, 0.05)) -> tuple[Status, ...]:
    """Noise, weak signal and strong signal.

    Parameters
    ----------
    gamma : sequence of float, default (0.6, 0.35, 0.05)
        Their prior weights.

    Returns
    -------
    tuple of Status

    See Also
    --------
    Status : One class of columns.

    Examples
    --------
    >>> import tallymc as tm
    >>> [status.name for status in tm.default_statuses()]
    ['noise', 'weak', 'strong']
    """
    noise, weak, strong = gamma
    rare = Property("not characteristic", (1, STRENGTH))
    common = Property("characteristic", (STRENGTH, 1), "1/k")
    return (
        Status(NOISE, noise),
        Status("weak", weak, (Property(beta=(1, 1)),)),
        Status("strong", strong, (rare, common)),
    )


def statuses_as_lists(statuses: Sequence[Status]) -> list[dict[str, Any]]:
    """The statuses in a form that JSON can hold, which has no tuples as keys."""

    def listed(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: list(item.items()) if key.endswith("_at") else item for key, item in fields}

    return [asdict(status, dict_factory=listed) for status in statuses]


def statuses_from_lists(stored: list[dict[str, Any]]) -> tuple[Status, ...]:
    """The inverse of `statuses_as_lists`."""

    def mapping(pairs: list[Any]) -> dict[Any, float]:
        return {tuple(key) if isinstance(key, list) else key: number for key, number in pairs}

    def as_property(item: dict[str, Any]) -> Property:
        beta = item["beta"] and tuple(item["beta"])
        return Property(item["name"], beta, item["omega"], mapping(item["omega_at"]))

    return tuple(
        Status(
            item["name"],
            item["gamma"],
            tuple(map(as_property, item["properties"])),
            mapping(item["gamma_at"]),
        )
        for item in stored
    )
