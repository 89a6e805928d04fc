"""From a table to the default model's genes, prior and approximate posterior."""

from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

from tallymc.arrays import IntArray
from tallymc.mp.data import TrainingData
from tallymc.mp.factor.prior import FactorPrior
from tallymc.mp.factor.screening import Screen, screen_genes
from tallymc.mp.factor.variational import Moments, approximate_fit
from tallymc.mp.genes import choose_genes

# The prior silences the genes that do not matter, so this need only be generous.
AUTO_GENES = 500


class Learnt(NamedTuple):
    """The training data on the modelled genes, their prior, and a quick fit under it."""

    data: TrainingData
    prior: FactorPrior
    approximation: Moments

    def with_genes(self, index: IntArray) -> "Learnt":
        return Learnt(
            self.data.with_genes(index),
            replace(self.prior, variance_scale=self.prior.variance_scale[index]),
            Moments(*(array[..., index] for array in self.approximation)),
        )


def screened(table: TrainingData, genes: object) -> tuple[TrainingData, Screen]:
    """The genes to model, and what is known of them. `genes` is the classifier's setting."""
    number = AUTO_GENES if isinstance(genes, str) and genes == "auto" else genes
    if isinstance(number, Integral) and int(number) < len(table.genes):
        screen = screen_genes(table)
        chosen = screen.best_genes(int(number))
        return table.with_genes(chosen), screen.with_genes(chosen)
    # Named genes are no random draw from the table, so they learn only from each other.
    data = choose_genes(table, number)
    return data, screen_genes(data)


def learn(table: TrainingData, genes: object) -> Learnt:
    """Every step of the default model, short of sampling."""
    data, screen = screened(table, genes)
    return Learnt(data, *approximate_fit(data, screen))
