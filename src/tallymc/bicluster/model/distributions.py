"""The bi-clustering model's distributions, for any PyMC model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import convert_dims, convert_shape
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import (
    Counts,
    Likelihood,
    MissingRule,
    NoiseRule,
    draw_category,
    normalise,
)
from tallymc.bicluster.model.partitions import (
    EwensPitmanPrior,
    MixturePrior,
    in_order_of_appearance,
)
from tallymc.bicluster.model.statuses import Status, default_statuses
from tallymc.bicluster.preprocessing.copies import CopiesRule
from tallymc.bicluster.preprocessing.encoding import encode
from tallymc.errors import InputError
from tallymc.sampling.graph import evaluate

# The coordinate by which a model tells a partition of its dimension "row" which rows are copies.
ORIGINAL_ROW = "original_row"

# These operations are NumPy code by design, which PyTensor would point out at every compilation.
warnings.filterwarnings(
    "ignore",
    "Numba will use object mode to run "
    "(ewens_pitman|finite_mixtures|bicluster|IsGiven|StatusEvidence)",
)


class PartitionRV(RandomVariable):
    """A partition, given two parameters and the original of each row."""

    dtype = "int64"
    parameter_names: tuple[str, str]

    def rng_fn(
        self, rng: np.random.Generator, first: Any, second: Any, original: Any, size: Any
    ) -> IntArray:
        originals, position = np.unique(
            original.reshape(-1, original.shape[-1])[0], return_inverse=True
        )
        core = np.shape(first)[np.ndim(first) - self.ndims_params[0] :]
        batch = np.shape(first)[: np.ndim(first) - len(core)]
        shape = np.broadcast_shapes(batch, np.shape(second), size or ())
        first, second = np.broadcast_to(first, shape + core), np.broadcast_to(second, shape)
        labels = np.empty((*shape, len(position)), int)
        for at in np.ndindex(shape):
            labels[at] = self.seat(first[at], second[at], len(originals), rng)[position]
            labels[at] = in_order_of_appearance(labels[at])
        return labels


class EwensPitmanRV(PartitionRV):
    name = "ewens_pitman"
    signature = "(),(),(n)->(n)"
    parameter_names = "discount", "concentration"
    _print_name = ("EwensPitman", r"\operatorname{EwensPitman}")

    @staticmethod
    def seat(discount: float, concentration: float, n: int, rng: np.random.Generator) -> IntArray:
        prior = EwensPitmanPrior(discount, concentration)
        labels, sizes, k = np.zeros(n, int), np.append(1, np.zeros(n)), 1
        for row in range(1, n):
            labels[row] = draw_category(prior.seating(sizes[:k]), rng)
            sizes[labels[row]] += 1
            k = max(k, labels[row] + 1)
        return labels


class MixtureRV(PartitionRV):
    name = "finite_mixtures"
    signature = "(k),(),(n)->(n)"
    parameter_names = "components", "concentration"
    _print_name = ("MixtureOfFiniteMixtures", r"\operatorname{MixtureOfFiniteMixtures}")

    @staticmethod
    def seat(
        weights: FloatArray, concentration: float, n: int, rng: np.random.Generator
    ) -> IntArray:
        count = 1 + rng.choice(len(weights), p=weights / weights.sum())
        return rng.choice(count, n, p=rng.dirichlet(np.full(count, concentration)))


class PartitionDistribution(pm.Discrete):
    """What the distributions over partitions share: their rows, and their density's outline."""

    def __new__(cls, name: str, *parameters: Any, **kwargs: Any) -> TensorVariable:
        model = pm.modelcontext(None)
        if convert_dims(kwargs.get("dims")) == ("row",) and ORIGINAL_ROW in model.coords:
            kwargs.setdefault("original", np.array(model.coords[ORIGINAL_ROW]))
        return super().__new__(cls, name, *parameters, **kwargs)

    @classmethod
    def _of_rows(
        cls, parameters: list[Any], n: Any, original: Any, **kwargs: Any
    ) -> TensorVariable:
        if original is None:
            if n is None and kwargs.get("shape") is None:
                raise InputError(f"{cls.__name__} needs the number of rows: give dims, shape or n.")
            original = pt.arange(convert_shape(kwargs["shape"])[-1] if n is None else n)
        numbers = [pt.as_tensor(number).astype("float64") for number in parameters]
        return super().dist([*numbers, pt.as_tensor(original).astype("int64")], **kwargs)


def _partition_logp(by_sizes: Any, signature: str, value: Any, *parameters: Any) -> TensorVariable:
    """A log density of the clusters' sizes, in which copies stay with their originals."""

    def of_one(value: Any, first: Any, second: Any, original: Any) -> TensorVariable:
        counted = pt.eq(original, pt.arange(original.size))
        sizes = (pt.eq(pt.arange(value.max() + 1)[:, None], value) & counted).sum(axis=1)
        log_density = by_sizes(sizes[sizes > 0].astype("float64"), first, second)
        return pt.switch((pt.eq(value, value[original]) & (value >= 0)).all(), log_density, -np.inf)

    if value.ndim > 1:
        return pt.vectorize(of_one, f"(n),{signature},(n)->()")(value, *parameters)
    return of_one(value, *parameters)


class MixtureOfFiniteMixtures(PartitionDistribution):
    """The partitions that a finite mixture makes when its number of components is random.

    The components' shares are symmetric Dirichlet, and the clusters are the components that get
    rows. Unlike a Dirichlet process it does not expect ever more tiny clusters, so the posterior
    number of clusters can find the true one. A value gives each row a cluster label from 0 up. Its
    density is that of the partition, whatever the labels.

    Parameters
    ----------
    components : array_like or tensor of shape (most_components,)
        Weights, which need not sum to one, for there being 1, 2, 3, ... components.
    concentration : float or tensor
        Of the Dirichlet distribution. The larger it is, the more even are the clusters' sizes.
    n : int, optional
        The number of rows, unless `dims` or `shape` gives it.
    original : array_like of shape (n,), optional
        For each row, the position of the first row that it is a copy of, or its own. A copy stays
        with its original and is not counted. In a prior function, `dims="row"` supplies this.

    See Also
    --------
    EwensPitman : Kpax3's prior on partitions.
    BiClusterLikelihood : The table, given a partition.

    References
    ----------
    Miller and Harrison (2018), "Mixture models with a prior on the number of components", Journal
    of the American Statistical Association 113, 340-356.

    Examples
    --------
    >>> import pymc as pm, tallymc as tm
    >>> def two_to_six_classes(data):
    ...     return tm.MixtureOfFiniteMixtures("partition", [0, 1, 1, 1, 1, 1], 4, dims="row")
    >>> table = tm.planted_clusters(60, 30, 3, random_state=0).table
    >>> tm.BiClustering(prior=two_to_six_classes, draws=0).fit(table).n_clusters_
    3
    """

    rv_op = MixtureRV()

    @classmethod
    def dist(
        cls, components: Any, concentration: Any, n: Any = None, original: Any = None, **kwargs: Any
    ) -> TensorVariable:
        if not isinstance(components, TensorVariable) and isinstance(concentration, int | float):
            MixturePrior(np.asarray(components, float), concentration)
        return cls._of_rows([components, concentration], n, original, **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, *parameters: Any) -> Any:
        return pt.zeros_like(rv)

    @staticmethod
    def logp(value: Any, components: Any, concentration: Any, original: Any) -> TensorVariable:
        def by_sizes(sizes: Any, weights: Any, alpha: Any) -> TensorVariable:
            count = pt.arange(1, weights.size + 1).astype("float64")
            empty = count - sizes.size
            terms = (
                pt.log(weights / weights.sum())
                + pt.gammaln(count + 1)
                - pt.gammaln(pt.maximum(empty, 0) + 1)
                + pt.gammaln(alpha * count)
                - pt.gammaln(alpha * count + sizes.sum())
            )
            by_count = pt.logsumexp(pt.switch(empty >= 0, terms, -np.inf))
            return by_count + (pt.gammaln(sizes + alpha) - pt.gammaln(alpha)).sum()

        return check_parameters(
            _partition_logp(by_sizes, "(k),()", value, components, concentration, original),
            components >= 0,
            concentration > 0,
            msg="components >= 0 and concentration > 0",
        )


class EwensPitman(PartitionDistribution):
    """The Ewens-Pitman distribution over the partitions of n rows.

    A value gives each row a cluster label from 0 up. Its density is that of the partition, whatever
    the labels; draws number the clusters in order of appearance.

    Parameters
    ----------
    discount, concentration : float or tensor
        Either 0 <= discount < 1 and concentration > -discount, or discount < 0 and concentration =
        -K * discount, which allows at most K clusters.
    n, original : optional
        As in `MixtureOfFiniteMixtures`.

    See Also
    --------
    MixtureOfFiniteMixtures : The default prior on partitions.
    BiClusterLikelihood : The table, given a partition.

    Examples
    --------
    >>> import pymc as pm, tallymc as tm
    >>> at_most_two = tm.EwensPitman.dist(discount=-1, concentration=2, n=5)
    >>> bool(pm.draw(at_most_two, mode="FAST_COMPILE").max() <= 1)
    True
    """

    rv_op = EwensPitmanRV()

    @classmethod
    def dist(
        cls,
        discount: Any = 0.5,
        concentration: Any = -0.25,
        n: Any = None,
        original: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        if isinstance(discount, int | float) and isinstance(concentration, int | float):
            EwensPitmanPrior(discount, concentration)
        return cls._of_rows([discount, concentration], n, original, **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, *parameters: Any) -> Any:
        return pt.zeros_like(rv)

    @staticmethod
    def logp(value: Any, discount: Any, concentration: Any, original: Any) -> TensorVariable:
        def by_sizes(sizes: Any, discount: Any, concentration: Any) -> TensorVariable:
            weight = concentration + pt.arange(1, sizes.size) * discount
            log_density = (
                pt.log(weight).sum()
                + (pt.gammaln(sizes - discount) - pt.gammaln(1 - discount)).sum()
                + pt.gammaln(concentration + 1)
                - pt.gammaln(concentration + sizes.sum())
            )
            # With a negative discount the weight falls to zero at K, give or take rounding.
            return pt.switch((weight > pt.maximum(0, -discount / 2)).all(), log_density, -np.inf)

        limit = concentration / pt.switch(discount < 0, -discount, 1)
        bounded = (limit > 0.5) & pt.isclose(limit, pt.round(limit), rtol=1e-9)
        return check_parameters(
            _partition_logp(by_sizes, "(),()", value, discount, concentration, original),
            pt.switch(discount < 0, bounded, (discount < 1) & (concentration > -discount)),
            msg="0 <= discount < 1 and concentration > -discount, or concentration = -K * discount",
        )


def has_our_step(partition: TensorVariable) -> bool:
    """Whether `PartitionStep` samples this variable, as it cannot where labels name clusters."""
    op = partition.owner and partition.owner.op
    written_by_user = isinstance(op, CustomDistRV) and hasattr(partition.tag, "partitions_a_table")
    return written_by_user or isinstance(op, PartitionRV)


class TableRV(RandomVariable):
    """A table given (partition, gamma, whether the rates are drawn from their posterior)."""

    __props__ = (*RandomVariable.__props__, "likelihood")
    name = "bicluster"
    signature = "(row),(status,column),()->(row,site)"
    dtype = "int32"
    _print_name = ("BiClusterLikelihood", r"\operatorname{BiClusterLikelihood}")

    def __init__(self, likelihood: Likelihood, **kwargs: Any) -> None:
        self.likelihood = likelihood
        super().__init__(**kwargs)

    def __str__(self) -> str:
        return self.name

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return self.likelihood.encoding.codes.shape

    def rng_fn(
        self, rng: np.random.Generator, partition: Any, gamma: Any, given: Any, size: Any
    ) -> IntArray:
        return _draw_table(self.likelihood, in_order_of_appearance(partition), gamma, given, rng)


class StatusEvidence(Op):
    """(status, column) log p(column | status, R), from a partition and a table's codes.

    NUTS asks again at each of its steps while the partition stands still, so the answer is kept.
    """

    __props__ = ("likelihood",)

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.last: tuple[list[IntArray], FloatArray] | None = None

    def __str__(self) -> str:
        return "StatusEvidence"

    def make_node(self, partition: Any, codes: Any) -> Apply:
        evidence = pt.tensor(dtype="float64", shape=self.likelihood.gamma.shape)
        return Apply(self, [pt.as_tensor(partition), pt.as_tensor(codes)], [evidence])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        last = self.last
        if last is None or not all(map(np.array_equal, inputs, last[0])):
            codes = None if np.array_equal(inputs[1], self.likelihood.encoding.codes) else inputs[1]
            counts = self.likelihood.count(in_order_of_appearance(inputs[0]), codes)
            fits = self.likelihood.fit_statuses(counts, len(counts.ones))
            evidence = self.likelihood.log_joint(fits, np.ones(1))
            last = self.last = [array.copy() for array in inputs], evidence
        outputs[0][0] = last[1].copy()


class IsGiven(Op):
    """Whether the compiled function receives a variable, and does not draw it.

    The rates are summed out of the model, so a trace does not hold them. This is how a table's
    draw tells posterior predictive sampling, where it must learn them from the data, from prior.
    """

    __props__ = ()

    def make_node(self, variable: Any) -> Apply:
        return Apply(self, [variable], [pt.scalar(dtype="bool")])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        sources = [item for item in graph_inputs(node.inputs) if not isinstance(item, Constant)]
        drawn = any(isinstance(source.type, RandomType) for source in sources)
        outputs[0][0] = np.array(bool(sources) and not drawn)


class BiClusterLikelihood(pm.Discrete):
    """A table of categories given a partition of its rows, with the column classes summed out.

    Its value holds each cell's position among the table's sorted values, or -1 where missing.
    A simulated table has one value at each site. Its column classes and rates come from their
    prior when the partition is drawn too, and from their posterior when a trace supplies it.

    Parameters
    ----------
    partition : tensor of shape (n_rows,)
        Cluster labels, such as a `MixtureOfFiniteMixtures` or `EwensPitman` variable.
    gamma : array_like or tensor of shape (n_statuses,) or (n_statuses, n_columns), optional
        Prior probabilities of the statuses. By default they are those of `statuses`.
    observed : DataFrame or array of shape (n_rows, n_sites)
        Categories, with NA where missing.
    missing, noise : str
        As in `BiClustering`.
    column_weight : float, default 0.5
        As in `BiClustering`.
    statuses : sequence of Status, optional
        As in `BiClustering`.
    copies : {"auto", "once", "all"}, default "auto"
        As in `BiClustering`. Copies that count once must share a cluster.

    See Also
    --------
    BiClustering.from_trace : The summaries of a trace of your own model.

    Examples
    --------
    >>> import pymc as pm, tallymc as tm
    >>> table = tm.planted_clusters(20, 30, 2, random_state=0).table
    >>> with pm.Model() as model:
    ...     partition = tm.EwensPitman("partition", discount=0, concentration=1, n=len(table))
    ...     _ = tm.BiClusterLikelihood("table", partition, observed=table)
    >>> model.observed_RVs
    [table]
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
        copies: CopiesRule = "auto",
        **kwargs: Any,
    ) -> TensorVariable:
        # Importing the step registers it with `pm.sample`.
        import tallymc.bicluster.steps.step  # noqa: F401

        likelihood = observed
        if not isinstance(observed, Likelihood):
            likelihood = Likelihood(
                encode(observed), missing, column_weight, noise, statuses, copies
            )
            likelihood.check_table()
        partition = pt.as_tensor(partition)
        # This is how `PartitionStep` knows a partition that has a prior of the user's own.
        partition.tag.partitions_a_table = True
        if likelihood.copies == "auto" and not has_our_step(partition):
            # PyMC's own steps move one row at a time, so they could never move copies together.
            likelihood = replace(likelihood, copies="all")
        codes = likelihood.encoding.codes
        return super().__new__(cls, name, partition, gamma, likelihood, observed=codes, **kwargs)

    @classmethod
    def dist(cls, partition: Any, gamma: Any, likelihood: Likelihood, **kwargs: Any) -> Any:
        if gamma is None:
            varies = np.ptp(likelihood.gamma, axis=1).any()
            gamma = likelihood.gamma if varies else likelihood.gamma[:, 0]
        gamma = pt.as_tensor(gamma).astype("float64")
        gamma = gamma[:, None] if gamma.ndim == 1 else gamma
        shapes = [_shape(item) for item in (partition, gamma)]
        n_rows, n_columns = likelihood.shape
        if shapes[0] != (n_rows,):
            raise InputError(
                f"The partition has shape {shapes[0]}, and needs one label for each of the "
                f'{n_rows} rows. In a prior function, give it dims="row".'
            )
        if shapes[1] not in [(len(likelihood.statuses), width) for width in (1, n_columns)]:
            raise InputError(
                f"gamma has shape {shapes[1]}, and needs a probability for each of the statuses "
                f"{likelihood.status_names}, or one for each status and each of the {n_columns} "
                "columns."
            )
        parameters = [partition, gamma, IsGiven()(partition)]
        return super().dist(parameters, likelihood=likelihood, **kwargs)

    @classmethod
    def rv_op(
        cls, *parameters: Any, likelihood: Likelihood, size: Any = None, rng: Any = None
    ) -> Any:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        return TableRV(likelihood)(*parameters, size=size, rng=rng, return_next_rng=True)[1]


def _shape(tensor: TensorVariable) -> tuple[int, ...]:
    if None not in tensor.type.shape:
        return tensor.type.shape
    if tensor.owner and isinstance(tensor.owner.op, PartitionRV) and tensor.ndim == 1:
        return evaluate(tensor.owner.inputs[-1:])[0].shape
    return tuple(tensor.shape.eval(mode="FAST_COMPILE").tolist())


@_logprob.register(TableRV)
def _table_logp(op: TableRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    """`Likelihood.log_likelihood`, with the sum over statuses as a graph for gamma's gradient."""
    likelihood, (_, _, partition, gamma, _) = op.likelihood, inputs
    evidence = StatusEvidence(likelihood)(partition, values[0])
    log_density = pt.logsumexp(pt.log(gamma) + evidence, axis=0).sum()
    together = pt.eq(partition, partition[likelihood.original]).all()
    return check_parameters(
        pt.switch(together, likelihood.column_weight * log_density, -np.inf),
        gamma >= 0,
        pt.isclose(gamma.sum(axis=0), 1),
        msg="gamma >= 0 and sums to one over the statuses",
    )


def _draw_table(
    likelihood: Likelihood,
    labels: IntArray,
    gamma: FloatArray,
    given: bool,
    rng: np.random.Generator,
) -> IntArray:
    encoding, k = likelihood.encoding, int(labels.max()) + 1
    counts = (
        likelihood.count(labels) if given else Counts(*np.zeros((2, k, likelihood.shape[1]), int))
    )
    fits = likelihood.fit_statuses(counts, k)
    status = draw_category(normalise(likelihood.log_joint(fits, gamma))[0], rng)
    rate = np.zeros(counts.ones.shape)
    for number, (prior, fit) in enumerate(zip(likelihood.priors, fits, strict=True)):
        ones, zeros = (total.sum(axis=0) for total in counts) if prior.shared else counts
        drawn = draw_category(fit.property_probability, rng)
        a, b = np.array([item[:2] for item in prior.properties])[
            drawn, :, np.arange(len(status))
        ].transpose(2, 0, 1)
        rate = np.where(status == number, rng.beta(a + ones, b + zeros), rate)

    # The columns of a site are not independent in a real row: it takes one value, by their rates.
    table = np.tile(encoding.codes.max(axis=0), (len(labels), 1))
    edges = np.append(encoding.site_starts, likelihood.shape[1])
    widths = np.diff(edges)
    for width in np.unique(widths):
        starts = encoding.site_starts[widths == width]
        weight = rate[:, starts + np.arange(width)[:, None]].swapaxes(0, 1) + 1e-300
        chosen = draw_category((weight / weight.sum(axis=0))[:, labels], rng)
        table[:, encoding.column_site[starts]] = encoding.column_value[starts + chosen]
    return table
