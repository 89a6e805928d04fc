"""The PyMC step for partitions."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.step_methods import BlockedStep
from pymc.step_methods.compound import Competence

from tallymc.arrays import BoolArray, IntArray
from tallymc.bicluster.model.partitions import ewens_pitman, in_order_of_appearance
from tallymc.bicluster.model.random_variables import EwensPitmanRV
from tallymc.bicluster.model.structure import find_structure
from tallymc.bicluster.steps.chain import Chain
from tallymc.bicluster.steps.layout import (
    BLOCK,
    GIBBS,
    MERGE,
    MOVES,
    REALLOCATE,
    SPLIT,
    STAT_NAMES,
    Plan,
)
from tallymc.bicluster.steps.lone_chain import LoneTuner
from tallymc.bicluster.steps.problem import STARTING_COUNTS, prepare
from tallymc.errors import InputError

type Point = dict[str, Any]

SETTLING_STEPS = 60


class PartitionStep(BlockedStep):
    """Gibbs, merge-split and block moves on the partition of a `BiClusterLikelihood`.

    `pm.sample` assigns it to an `EwensPitman` or `pm.CustomDist` partition. It reads gamma and the
    Ewens-Pitman parameters from the current point. Any other prior, potential or observation that
    involves the partition is honoured by a Metropolis test on each move that changes it.
    During `tune` it learns which rows and blocks are worth trying, as `BiClustering.fit` does.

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
        self.sweeps = sweeps
        self.has_hyperpriors = any(map(structure.is_random, structure.hyperparameters))
        self.setup_chain(rng, 0, 0)
        self.starting = False
        self.labels: IntArray = np.zeros(0, int)
        self.last: Point = {}
        self.hyperparameters = structure.compile_hyperparameters()
        self.log_prior = None if structure.is_ewens_pitman else structure.compile_log_prior()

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
        """Forget the chain before, so that it does not matter which process runs which."""
        self.rng, self.starting = np.random.default_rng(rng), True
        # Random hyperparameters get time to settle before the tuner's scouts use them.
        self.untuned_steps = min(tune // 4, SETTLING_STEPS) if self.has_hyperpriors else 0
        self.tuning_steps = tune - self.untuned_steps
        self.tuner: LoneTuner | None = None
        self.chain: Chain | None = None

    def step(self, point: Point) -> tuple[Point, list[dict[str, int]]]:
        name = self.vars[0].name
        labels = in_order_of_appearance(point[name])
        self._read_hyperparameters(point)
        if self.starting and not labels.any():
            # PyMC starts every chain with one cluster, where agreeing would mean little.
            tree, k = int(self.rng.integers(1_000)), int(self.rng.choice(STARTING_COUNTS))
            labels = self._if_allowed(self.problem.cut(tree, k), labels, point)
        if self.tuning_steps and self.untuned_steps == 0:
            self.tuner = LoneTuner(self.problem, labels, self.tuning_steps, self.rng)
            labels = self._if_allowed(self.tuner.scouts[0], labels, point)
        self.starting, self.untuned_steps = False, self.untuned_steps - 1
        if self.chain is None or not np.array_equal(labels, self.labels):
            self.chain = self.problem.chain(labels, self.rng)
        plan = self.tuner.plan if self.tuner else self.problem.plan
        promising = self.tuner.promising if self.tuner else None
        if self.log_prior is None:
            made = self.chain.run(plan, thin=self.sweeps, promising=promising)
            self.labels, tally = made.partitions[0], made.tallies[0]
        else:
            self.labels, tally = self._sweep_with_tests(self.chain, labels, plan, promising, point)
        if self.tuner:
            self.tuner.see(self.labels)
        stats = dict(zip(STAT_NAMES, tally.ravel().tolist(), strict=True))
        return point | {name: self.labels.astype(point[name].dtype)}, [stats]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        written_by_user = isinstance(var.owner.op, CustomDistRV) and hasattr(
            var.tag, "partitions_a_table"
        )
        fits = written_by_user or isinstance(var.owner.op, EwensPitmanRV)
        return Competence.IDEAL if fits else Competence.INCOMPATIBLE

    def _read_hyperparameters(self, point: Point) -> None:
        """Aim the kernels at this point's posterior."""
        now, target = self.hyperparameters(point), self.problem.target
        changed = {name for name in now if not np.array_equal(now[name], self.last.get(name, []))}
        if not changed:
            return
        self.last = {name: np.array(value) for name, value in now.items()}
        if "gamma" in changed:
            # The chain's statistics hold gamma, and so must be computed anew.
            target = target._replace(log_base=self.problem.packed.log_base(now["gamma"]))
            self.chain = None
        n_rows = len(self.problem.plan.rows)
        self.prior = ewens_pitman(n_rows, now.get("discount", 0), now.get("concentration", 1))
        target = target._replace(
            prior_by_count=self.prior.by_count, prior_by_size=self.prior.by_size
        )
        self.problem = replace(self.problem, target=target)
        if self.chain:
            self.chain.target = target

    def _if_allowed(self, labels: IntArray, otherwise: IntArray, point: Point) -> IntArray:
        labels = in_order_of_appearance(labels)
        return labels if np.isfinite(self._correction(labels, point)) else otherwise

    def _correction(self, labels: IntArray, point: Point) -> float:
        """The model's log prior of a partition, less the one that the kernels use."""
        if self.log_prior is None:
            return 0.0
        return self.log_prior(point, labels) - self.prior.log_probability(labels)

    def _sweep_with_tests(
        self, chain: Chain, labels: IntArray, plan: Plan, promising: BoolArray | None, point: Point
    ) -> tuple[IntArray, IntArray]:
        """Each single move is reversible under the kernels' prior, so it serves as a proposal."""
        tally, correction = np.zeros((len(MOVES), 2), int), self._correction(labels, point)
        for _ in range(self.sweeps):
            left = plan._replace(until_change=True)
            while left.n_pairs or left.n_blocks or len(left.rows):
                made = chain.run(left, promising=promising)
                tried, accepted = made.tallies[0].T
                if accepted.any():
                    proposed = self._correction(made.partitions[0], point)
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
