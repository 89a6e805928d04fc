"""A simulated count table that looks like an RNA-Seq experiment, for examples and trials."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tallymc.errors import InputError

_PATHWAYS = 5


def simulate_transcriptome(
    n_per_class: int | Mapping[str, int] = 30,
    n_genes: int = 2000,
    n_informative: int = 20,
    log_fold_change: float = 0.5,
    random_state: int | np.random.Generator | None = 0,
) -> tuple[pd.DataFrame, pd.Series]:
    """Counts whose genes span five orders of magnitude, at depths that vary about fivefold.

    Rare genes are the noisiest, and a few pathways make genes vary together. Each call is a new
    population, so for training and test samples, make one table and split it.

    Parameters
    ----------
    n_per_class : the size of the classes "control" and "tumour", or sizes by class name.
    n_informative : for each class after the first, how many genes set it apart.
    log_fold_change : the typical change in such a gene, up or down, in natural logarithms.

    Returns
    -------
    counts : (sample, gene), classes shuffled. `counts.attrs["informative"]` names those genes.
    labels : by sample.
    """
    rng = np.random.default_rng(random_state)
    if not isinstance(n_per_class, Mapping):
        n_per_class = {"control": n_per_class, "tumour": n_per_class}
    label_index = rng.permutation(np.repeat(np.arange(len(n_per_class)), [*n_per_class.values()]))
    size, changes = len(label_index), (len(n_per_class) - 1, n_informative)

    level = rng.normal(4, 2, n_genes)
    expressed = np.argsort(level)[n_genes // 4 :]
    if np.prod(changes) > len(expressed):
        raise InputError(f"{n_genes} genes are too few for {np.prod(changes)} informative ones.")
    informative = rng.choice(expressed, changes, replace=False)
    mu = np.tile(level, (len(n_per_class), 1))
    for label, genes in enumerate(informative, start=1):
        change = rng.choice([-1, 1], len(genes)) * rng.uniform(0.5, 1.5, len(genes))
        mu[label, genes] += log_fold_change * change

    spread = (0.45 + 0.5 / (1 + np.exp(level - 2))) * rng.lognormal(0, 0.25, n_genes)
    pathways = rng.normal(size=(size, _PATHWAYS)) @ rng.normal(0, 0.25, (_PATHWAYS, n_genes))
    latent = mu[label_index] + spread * (pathways + rng.normal(size=(size, n_genes)))
    depth = rng.lognormal(0, 0.4, size)

    samples = pd.Index([f"sample{i + 1:03}" for i in range(size)], name="sample")
    names = pd.Index([f"gene{j + 1:04}" for j in range(n_genes)], name="gene")
    counts = pd.DataFrame(rng.poisson(depth[:, None] * np.exp(latent)), samples, names)
    counts.attrs["informative"] = names[np.sort(informative.ravel())].tolist()
    return counts, pd.Series(np.array([*n_per_class])[label_index], samples, name="label")
