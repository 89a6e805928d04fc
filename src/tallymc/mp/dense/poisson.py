"""The multivariate Poisson as a piece of a user's own PyMC model."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from tallymc.classifier.preprocessing.counts import check_counts
from tallymc.mp.assignment import offer_gibbs_step
from tallymc.mp.dense import steps  # noqa: F401 (registers the step with PyMC)
from tallymc.mp.dense.distributions import LogRate
from tallymc.mp.label_dimension import free_label_dimension


def MultivariatePoisson(
    name: str,
    mu: Any,
    cov: Any,
    *,
    label: Any = None,
    depth: Any = 1.0,
    covariates: Any = None,
    effect: Any = None,
    observed: Any = None,
    dims: tuple[str, str] | None = None,
) -> TensorVariable:
    """Counts that are Poisson around multivariate log-normal concentrations.

    Adds two variables to the model: `name`, the counts, and `name + "_log_rate"`, with

        log_rate[i] ~ Normal(mu[label[i]] + log(depth[i]) + covariates[i] @ effect, cov[label[i]])

    `pm.sample` gives the log rates to tallymc's Gibbs step, along with `mu` if it is a
    `pm.Normal` or `pm.StudentT`, `cov` if it is an `InverseWishart`, and `effect` if it is a
    `pm.Normal`, where nothing else depends on them.

    Parameters
    ----------
    mu : (class, gene), or (gene,) for all samples.
    cov : (class, gene, gene), or (gene, gene) for all samples.
    label : (sample,) integers from 0. Without it, a class axis runs over the samples instead.
    depth : a positive number or (sample,), not its logarithm. It may be random.
    covariates, effect : (sample, covariate) and (covariate, gene), both or neither.
    observed : (sample, gene) counts.
    dims : the names of the sample and gene dimensions.
    """
    model = pm.modelcontext(None)
    mu, cov = pt.atleast_Nd(pt.as_tensor(mu), n=2), pt.atleast_Nd(pt.as_tensor(cov), n=3)
    if (covariates is None) != (effect is None):
        raise ValueError("Give both `covariates` and `effect`, or neither.")
    if observed is not None and not isinstance(observed, TensorVariable):
        # PyMC would cut fractions to whole numbers without a word.
        observed = check_counts(observed)
    # Folded, so that nothing seems to depend on mu and cov for their shapes' sake.
    n_classes, n_genes = pm.pytensorf.constant_fold(
        [pt.maximum(mu.shape[0], cov.shape[0]), mu.shape[1]], raise_not_constant=False
    )
    label = _labels(model, label, n_classes, depth, observed, dims)
    shape = (label.shape[0], n_genes)
    if covariates is None:
        covariates, effect = pt.zeros((shape[0], 0)), pt.zeros((0, shape[1]))
    start = pt.zeros(shape) if observed is None else pt.log(pt.as_tensor(observed) + 0.5)
    log_depth = pt.broadcast_to(pt.log(pt.as_tensor(depth).astype("float64")), shape[:1])
    parameters = mu, cov, label, log_depth, pt.as_tensor(covariates), pt.as_tensor(effect), start
    log_rate = LogRate(f"{name}_log_rate", *parameters, dims=dims)
    counts = pm.Poisson(name, pt.exp(log_rate), observed=observed, dims=dims)
    offer_gibbs_step(model)
    free_label_dimension()
    return counts


def _labels(
    model: pm.Model, label: Any, n_classes: Any, depth: Any, observed: Any, dims: Any
) -> TensorVariable:
    if label is not None:
        label = pt.as_tensor(label)
        if label.ndim != 1 or not label.dtype.startswith(("int", "uint")):
            raise ValueError("`label` must hold each sample's class as an integer from 0.")
        return label.astype("int64")
    if observed is not None:
        n_samples = observed.shape[0]
    elif dims is not None:
        n_samples = model.dim_lengths[dims[0]]
    else:
        n_samples = pt.maximum(pt.as_tensor(depth).size, n_classes)
    return pt.arange(n_samples, dtype="int64") * pt.gt(n_classes, 1)
