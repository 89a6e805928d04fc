"""The PyTensor operations behind the distributions, with their forward draws."""

import warnings
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from tallymc.arrays import FloatArray, IntArray
from tallymc.bicluster.model.likelihood import Counts, Likelihood, draw_category, normalise
from tallymc.bicluster.model.partitions import (
    check_ewens_pitman,
    in_order_of_appearance,
    seating,
)

# These operations are NumPy code by design, which PyTensor would point out at every compilation.
warnings.filterwarnings(
    "ignore", "Numba will use object mode to run (ewens_pitman|bicluster|IsGiven|StatusEvidence)"
)


class EwensPitmanRV(RandomVariable):
    name = "ewens_pitman"
    signature = "(),(),()->(n)"
    dtype = "int64"
    _print_name = ("EwensPitman", r"\operatorname{EwensPitman}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return (dist_params[2].squeeze(),)

    @classmethod
    def rng_fn(
        cls, rng: np.random.Generator, discount: Any, concentration: Any, n: Any, size: Any
    ) -> IntArray:
        shape = np.broadcast_shapes(np.shape(discount), np.shape(concentration), size or ())
        pairs = np.broadcast(np.broadcast_to(discount, shape), concentration)
        drawn = [_seat_rows(int(np.max(n)), one, other, rng) for one, other in pairs]
        return np.reshape(drawn, (*shape, -1))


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
            counts = self.likelihood.count(in_order_of_appearance(inputs[0]), inputs[1])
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


def _seat_rows(n: int, discount: float, concentration: float, rng: np.random.Generator) -> IntArray:
    check_ewens_pitman(discount, concentration)
    labels, sizes, k = np.zeros(n, int), np.append(1, np.zeros(n)), 1
    for row in range(1, n):
        labels[row] = draw_category(seating(sizes[:k], discount, concentration), rng)
        sizes[labels[row]] += 1
        k = max(k, labels[row] + 1)
    return labels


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
