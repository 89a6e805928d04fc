"""Sampling a PyMC model of the dense family, by the quickest route that fits its priors."""

import numpy as np
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.tensor.random.basic import StudentTRV

from tallymc.errors import InputError, name_some
from tallymc.mp.assignment import sample_with_pymc
from tallymc.mp.data import TrainingData
from tallymc.mp.dense.posterior import block_of, has_stated_depths, read_trace
from tallymc.mp.dense.sampling import KERNELS, Sampled, sample_target
from tallymc.mp.dense.steps import PoissonGibbs, PoissonMetropolis

_STEPS = {"gibbs": PoissonGibbs, "metropolis": PoissonMetropolis}


def sample_model(
    model: pm.Model,
    data: TrainingData,
    sampler: str,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> Sampled:
    """Draw from the posterior of a model of `data` that holds one `MultivariatePoisson`."""
    block = block_of(model, data)
    unfit = [rv for rv in model.free_RVs if rv not in block.movable]
    not_conjugate = unfit + [rv for rv in block.movable if isinstance(rv.owner.op, StudentTRV)]
    if sampler in _STEPS and not_conjugate:
        raise InputError(
            f'sampler="{sampler}" is for conjugate priors, and cannot sample '
            f'{name_some(rv.name for rv in not_conjugate)} in this model. Use sampler="auto".'
        )
    # The kernels' own trace has these variables under these names, and no others.
    names = ["mu", "cov"] + ["effect"] * bool(len(data.covariate_names))
    plain = [rv.name for rv in block.movable[1:]] == names and not (unfit or model.deterministics)
    if sampler in KERNELS and plain and has_stated_depths(block, data) and block.shapes[0] > 1:
        return sample_target(block.target(), data, sampler, draws, chains, rng)
    sampled = model
    # PyMC cannot copy a model that has initial values.
    can_copy = all(value is None for value in model.rvs_to_initial_values.values())
    if sampler in KERNELS and block.moves.cov and can_copy:
        # Our step has no use for the transform, which takes many seconds to compile.
        sampled = remove_value_transforms(model, [block.cov])
    step = _STEPS[sampler](model=sampled) if sampler in _STEPS else None
    return read_trace(model, data, sample_with_pymc(sampled, sampler, draws, chains, rng, step))
