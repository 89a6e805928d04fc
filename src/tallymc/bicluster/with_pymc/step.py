"""The PyMC step for partitions."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.step_methods import BlockedStep
from pymc.step_methods.compound import Competence

from tallymc.arrays import IntArray
from tallymc.bicluster.kernels.layout import (
    BLOCK,
    GIBBS,
    MERGE,
    MOVES,
    REALLOCATE,
    SPLIT,
    STAT_NAMES,
)
from tallymc.bicluster.model.partitions import PartitionPrior, ewens_pitman, in_order_of_appearance
from tallymc.bicluster.sampler.chain import Chain
from tallymc.bicluster.sampler.problem import STARTING_COUNTS, prepare
from tallymc.bicluster.with_pymc.random_variables import EwensPitmanRV
from tallymc.bicluster.with_pymc.structure import find_structure
from tallymc.errors import InputError

type Point = dict[str, Any]


class PartitionStep(BlockedStep):
    """Gibbs, merge-split and block moves on the partition of a `BiClusterLikelihood`.

    `pm.sample` assigns it to an `EwensPitman` or `pm.CustomDist` partition. It reads gamma and the
    Ewens-Pitman parameters from the current point. Any other prior, potential or observation that
    involves the partition is honoured by a Metropolis test on each move that changes it.

    Parameters
    ----------
    sweeps : sweeps of all moves in one step. Set it with `pm.sample(partition_moves={...})`.
    """

    name = "partition_moves"
    stats_dtypes_shapes: ClassVar[dict] = {name: (np.int64, []) for name in STAT_NAMES}

    def __init__(
        self, vars: Any = None, *, sweeps: int = 1, model: Any = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        given = list(vars) if isinstance(vars, list | tuple) else [vars]
        if len(given) > 1:
            raise InputError("Give each partition a PartitionStep of its own.")
        structure = find_structure(model, model.values_to_rvs.get(given[0], given[0]))
        self.vars = [model.rvs_to_values[structure.partition]]
        self.sweeps, self.rng, self.starting = sweeps, np.random.default_rng(rng), False
        self.hyperparameters = structure.compile_hyperparameters()
        self.log_prior = None
        if not structure.is_ewens_pitman:
            self.log_prior = structure.compile_log_density(structure.prior_terms)

        likelihood = structure.likelihood
        by_column = structure.hyperparameters["gamma"].type.shape[1] != 1
        # The trees only guide proposals, so a fixed seed leaves the chains' seeds in charge.
        self.problem = prepare(
            likelihood,
            ewens_pitman(likelihood.shape[0], 0, 1),
            likelihood.gamma,
            np.random.default_rng(0),
            merge_columns=not by_column,
        )

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        self.rng, self.starting = np.random.default_rng(rng), True

    def step(self, point: Point) -> tuple[Point, list[dict[str, int]]]:
        name, problem = self.vars[0].name, self.problem
        labels, now = in_order_of_appearance(point[name]), self.hyperparameters(point)
        prior = ewens_pitman(len(labels), now.get("discount", 0), now.get("concentration", 1))
        if self.starting and not labels.any():
            labels = self._start_apart(point, prior)
        self.starting = False
        target = problem.target._replace(
            log_base=problem.packed.log_base(now["gamma"]),
            prior_by_count=prior.by_count,
            prior_by_size=prior.by_size,
        )
        chain = Chain(problem.packed.table, target, labels, self.rng)
        if self.log_prior is None:
            made = chain.run(problem.plan, thin=self.sweeps)
            labels, tally = made.partitions[0], made.tallies[0]
        else:
            labels, tally = self._sweep_with_tests(chain, point, prior)
        stats = dict(zip(STAT_NAMES, tally.ravel().tolist(), strict=True))
        return point | {name: labels.astype(point[name].dtype)}, [stats]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        written_by_user = isinstance(var.owner.op, CustomDistRV) and hasattr(
            var.tag, "partitions_a_table"
        )
        fits = written_by_user or isinstance(var.owner.op, EwensPitmanRV)
        return Competence.IDEAL if fits else Competence.INCOMPATIBLE

    def _start_apart(self, point: Point, prior: PartitionPrior) -> IntArray:
        """PyMC starts every chain with one cluster, where agreeing would mean little."""
        k = min(int(self.rng.choice(STARTING_COUNTS)), prior.most_clusters)
        labels = in_order_of_appearance(self.problem.cut(int(self.rng.integers(1_000)), k))
        return labels if np.isfinite(self._correction(labels, point, prior)) else 0 * labels

    def _correction(self, labels: IntArray, point: Point, prior: PartitionPrior) -> float:
        """The model's log prior of a partition, less the one that the kernels use."""
        if self.log_prior is None:
            return 0.0
        name = self.vars[0].name
        log_prior = self.log_prior(point | {name: labels.astype(point[name].dtype)})
        return float(log_prior) - prior.log_probability(labels)

    def _sweep_with_tests(
        self, chain: Chain, point: Point, prior: PartitionPrior
    ) -> tuple[IntArray, IntArray]:
        """Each single move is reversible under the kernels' prior, so it serves as a proposal."""
        labels, tally = chain.labels.copy(), np.zeros((len(MOVES), 2), int)
        correction = self._correction(labels, point, prior)
        for _ in range(self.sweeps):
            left = self.problem.plan._replace(until_change=True)
            while left.n_pairs or left.n_blocks or len(left.rows):
                made = chain.run(left)
                tried, accepted = made.tallies[0].T
                if accepted.any():
                    proposed = self._correction(made.partitions[0], point, prior)
                    if -self.rng.exponential() < proposed - correction:
                        labels, correction = made.partitions[0], proposed
                    else:
                        accepted[:] = 0
                        chain.move_to(labels)
                tally += made.tallies[0]
                left = left._replace(
                    rows=left.rows[tried[GIBBS] :],
                    n_pairs=left.n_pairs - tried[[SPLIT, MERGE, REALLOCATE]].sum(),
                    n_blocks=left.n_blocks - tried[BLOCK],
                )
        return labels, tally
