"""Running the classifier's chains: ours on the shared driver, and PyMC's own samplers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from tallymc.classifier.model.distributions import offer_gibbs_step
from tallymc.progress import progress
from tallymc.sampling.chains import Chain, Chains, Draws
from tallymc.sampling.convergence import Convergence, Limits, diagnose

# A batch takes about this many updates of a count's log rate: a fraction of a second.
_UPDATES_PER_BATCH = 2_000_000
# In multiples of the first run: four doublings of it.
_BUDGET = 20
# Gibbs chains are slow where their autocorrelation is high, so a few elements tell the worst.
_WATCHED = 3


def driver(chains: Sequence[Chain], cells: int, threads: int | None = None) -> Chains:
    """`cells` is the number of counts, a measure of a sweep's work."""
    return Chains(chains, batch=max(_UPDATES_PER_BATCH // cells, 1), threads=threads)


def sample_until_agreed(
    chains: Chains, watched: Callable[[Draws], xr.Dataset], draws: int, thin: int, limits: Limits
) -> tuple[Draws, int, Convergence]:
    """The draws of warmed-up chains, the sweeps between them, and the verdict on the `watched`."""
    verdicts = []

    def settled(made: Draws) -> bool:
        verdict = diagnose(watched(made), limits=limits, most=_WATCHED)
        verdicts.append(verdict)
        # No number of sweeps makes draws more than independent.
        too_few = verdict.draws < 1.25 * limits.ess
        return verdict.converged or too_few or not np.isfinite(verdict.rhat)

    chains.max_sweeps = chains.sweeps + _BUDGET * draws * thin
    run = chains.sample(draws, settled, thin)
    if run.ending == "interrupt":
        raise KeyboardInterrupt
    return run.draws, run.thin, verdicts[-1]


def sample_with_pymc(
    model: pm.Model,
    sampler: str,
    draws: int,
    chains: int,
    nuts: Mapping[str, Any] | None,
    rng: np.random.Generator,
    step: Any = None,
) -> xr.DataTree:
    settings = {"draws": draws, "chains": chains, "cores": 1, "random_seed": rng, "model": model}
    settings |= {"compute_convergence_checks": False, "quiet": True}
    settings |= {"nuts": dict(nuts)} if nuts else {}
    offer_gibbs_step(model, sampler not in ("nuts", "nutpie"))
    if sampler == "nutpie":
        return pm.sample(nuts_sampler="nutpie", **settings)
    tune = 1000 if sampler == "nuts" else 500
    with progress("Sampling", chains * (tune + draws)) as advance:
        return pm.sample(
            tune=tune,
            step=step,
            nuts_sampler="pymc",
            callback=lambda trace, draw: advance(1),
            **settings,
        )


def numeric_stats(idata: xr.DataTree) -> xr.Dataset:
    """The sampler's statistics that a file can hold."""
    if "sample_stats" not in idata:
        return xr.Dataset()
    stats = idata["sample_stats"].to_dataset().drop_attrs()
    return stats[[name for name in stats.data_vars if stats[name].dtype.kind in "iubf"]]


def divergences(stats: xr.Dataset) -> int:
    return int(stats["diverging"].sum()) if "diverging" in stats else 0
