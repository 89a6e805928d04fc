"""The bi-clustering model's distributions, for any PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import convert_shape
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable

from tallymc.bicluster.model.likelihood import Likelihood, MissingRule, NoiseRule
from tallymc.bicluster.model.partitions import check_ewens_pitman
from tallymc.bicluster.model.random_variables import (
    EwensPitmanRV,
    IsGiven,
    StatusEvidence,
    TableRV,
)
from tallymc.bicluster.model.statuses import Status, default_statuses
from tallymc.bicluster.preprocessing.encoding import encode
from tallymc.bicluster.steps.step import PartitionStep
from tallymc.errors import InputError

pm.step_methods.STEP_METHODS.append(PartitionStep)


class EwensPitman(pm.Discrete):
    """The Ewens-Pitman distribution over the partitions of n rows.

    A value gives each row a cluster label from 0 up. Its density is that of the partition, whatever
    the labels; draws number the clusters in order of appearance.

    Parameters
    ----------
    discount, concentration : numbers or random variables. Either 0 <= discount < 1 and
        concentration > -discount, or discount < 0 and concentration = -K * discount, which allows
        at most K clusters.
    n : the number of rows, unless `dims` or `shape` gives it.
    """

    rv_op = EwensPitmanRV()

    @classmethod
    def dist(
        cls, discount: Any = 0.5, concentration: Any = -0.25, n: Any = None, **kwargs: Any
    ) -> TensorVariable:
        if isinstance(discount, int | float) and isinstance(concentration, int | float):
            check_ewens_pitman(discount, concentration)
        if n is None:
            if kwargs.get("shape") is None:
                raise InputError("EwensPitman needs the number of rows: give dims, shape or n.")
            n = convert_shape(kwargs["shape"])[-1]
        parameters = [pt.as_tensor(number, dtype="float64") for number in (discount, concentration)]
        return super().dist([*parameters, pt.as_tensor(n, dtype="int64")], **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, discount: Any, concentration: Any, n: Any) -> Any:
        return pt.zeros_like(rv)

    @staticmethod
    def logp(value: Any, discount: Any, concentration: Any, n: Any) -> TensorVariable:
        def of_one(value: Any, discount: Any, concentration: Any) -> TensorVariable:
            sizes = pt.eq(pt.arange(value.max() + 1)[:, None], value).sum(axis=1)
            sizes = sizes[sizes > 0].astype("float64")
            weight = concentration + pt.arange(1, sizes.size) * discount
            # With a negative discount the weight falls to zero at K, give or take rounding.
            allowed = (weight > pt.maximum(0, -discount / 2)).all() & (value >= 0).all()
            log_density = (
                pt.log(weight).sum()
                + (pt.gammaln(sizes - discount) - pt.gammaln(1 - discount)).sum()
                + pt.gammaln(concentration + 1)
                - pt.gammaln(concentration + value.size)
            )
            return pt.switch(allowed, log_density, -np.inf)

        if value.ndim > 1:
            of_one = pt.vectorize(of_one, "(n),(),()->()")
        limit = concentration / pt.switch(discount < 0, -discount, 1)
        bounded = (limit > 0.5) & pt.isclose(limit, pt.round(limit), rtol=1e-9)
        return check_parameters(
            of_one(value, discount, concentration),
            pt.switch(discount < 0, bounded, (discount < 1) & (concentration > -discount)),
            msg="0 <= discount < 1 and concentration > -discount, or concentration = -K * discount",
        )


class BiClusterLikelihood(pm.Discrete):
    """A table of categories given a partition of its rows, with the column classes summed out.

    Its value holds each cell's position among the table's sorted values, or -1 where missing.
    A simulated table has one value at each site. Its column classes and rates come from their
    prior when the partition is drawn too, and from their posterior when a trace supplies it.

    Parameters
    ----------
    partition : (row,) cluster labels, such as an `EwensPitman` variable.
    gamma : (status,) or (status, column) prior probabilities of the statuses, which may be random.
        By default they are those of `statuses`.
    observed : a DataFrame or 2-D array of categories, with NA where missing.
    missing, column_weight, noise, statuses : as in `BiClustering`.
    """

    rv_type = TableRV

    def __new__(
        cls,
        name: str,
        partition: Any,
        gamma: Any = None,
        *,
        observed: Any,
        missing: MissingRule = "marginalize",
        column_weight: float = 0.5,
        noise: NoiseRule = "shared",
        statuses: Sequence[Status] = default_statuses(),
        **kwargs: Any,
    ) -> TensorVariable:
        likelihood = Likelihood(encode(observed), missing, column_weight, noise, statuses)
        likelihood.check_size()
        codes = likelihood.encoding.codes
        return super().__new__(cls, name, partition, gamma, likelihood, observed=codes, **kwargs)

    @classmethod
    def dist(cls, partition: Any, gamma: Any, likelihood: Likelihood, **kwargs: Any) -> Any:
        partition = pt.as_tensor(partition)
        if gamma is None:
            varies = np.ptp(likelihood.gamma, axis=1).any()
            gamma = likelihood.gamma if varies else likelihood.gamma[:, 0]
        gamma = pt.as_tensor(gamma).astype("float64")
        gamma = gamma[:, None] if gamma.ndim == 1 else gamma
        shapes = [tuple(item.shape.eval(mode="FAST_COMPILE")) for item in (partition, gamma)]
        n_rows, n_columns = likelihood.shape
        if shapes[0] != (n_rows,):
            raise InputError(f"The partition needs one label for each of the {n_rows} rows.")
        if shapes[1] not in [(len(likelihood.statuses), width) for width in (1, n_columns)]:
            raise InputError(
                f"gamma needs a probability for each of the statuses {likelihood.status_names}, "
                f"or one for each status and each of the {n_columns} columns."
            )
        # This is how `PartitionStep` knows a partition that has a prior of the user's own.
        partition.tag.partitions_a_table = True
        parameters = [partition, gamma, IsGiven()(partition)]
        return super().dist(parameters, likelihood=likelihood, **kwargs)

    @classmethod
    def rv_op(
        cls, *parameters: Any, likelihood: Likelihood, size: Any = None, rng: Any = None
    ) -> Any:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        return TableRV(likelihood)(*parameters, size=size, rng=rng, return_next_rng=True)[1]


@_logprob.register(TableRV)
def _table_logp(op: TableRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    """`Likelihood.log_likelihood`, with the sum over statuses as a graph for gamma's gradient."""
    likelihood, (_, _, partition, gamma, _) = op.likelihood, inputs
    evidence = StatusEvidence(likelihood)(partition, values[0])
    log_density = pt.logsumexp(pt.log(gamma) + evidence, axis=0).sum()
    return check_parameters(
        likelihood.column_weight * log_density,
        gamma >= 0,
        pt.isclose(gamma.sum(axis=0), 1),
        msg="gamma >= 0 and sums to one over the statuses",
    )
