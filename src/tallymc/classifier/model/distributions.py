"""The PyMC distributions of the model with a full covariance, for a user's own models too."""

from importlib import import_module
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.distributions.transforms import CholeskyCovTransform, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from tallymc.classifier.preprocessing.counts import check_counts
from tallymc.sampling.settings import free_label_dimension


def offer_gibbs_step(model: pm.Model, offer: bool = True) -> None:
    """Let `pm.sample` assign a Gibbs step in this model; `offer=False` leaves all to NUTS."""
    # The steps register themselves with PyMC. They import this module, so they load only now.
    for family in ("dense", "factor"):
        import_module(f"tallymc.classifier.steps.{family}_step")
    free_label_dimension()
    for rv in model.free_RVs:
        rv.tag.gibbs_model = model if offer else None


def offered_model(var: TensorVariable) -> Any:
    """PyMC asks a step about one variable at a time, whose prior alone does not settle it."""
    return getattr(var.tag, "gibbs_model", None)


def _log_det(factor: TensorVariable) -> TensorVariable:
    return 2 * pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)


def _log_multigamma(a: TensorVariable, p: TensorVariable) -> TensorVariable:
    """PyMC's own does not take a batch of values."""
    return p * (p - 1) / 4 * np.log(np.pi) + pt.gammaln(a[..., None] - pt.arange(p) / 2).sum(
        axis=-1
    )


class DrawnInSteps(SymbolicRandomVariable):
    def update(self, node: Any) -> dict[Any, Any]:
        return {node.inputs[0]: node.outputs[0]}


class InverseWishartRV(DrawnInSteps):
    name = "inverse_wishart"
    extended_signature = "[rng],[size],(),(p,p)->[rng],(p,p)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    @classmethod
    def rv_op(cls, nu: Any, scale: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        nu, scale = pt.as_tensor(nu), pt.as_tensor(scale)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        batch = size
        if rv_size_is_none(size):
            batch = implicit_size_from_params(nu, scale, ndims_params=[0, 2])
        p = scale.shape[-1]
        # Bartlett's method: if A A' is Wishart(nu, I) and scale = C C', then A^-1 C' is a root.
        next_rng, chi_squared = pt.random.chisquare(
            nu[..., None] - pt.arange(p), size=(*batch, p), rng=rng, return_next_rng=True
        )
        next_rng, normal = pt.random.normal(size=(*batch, p, p), rng=next_rng, return_next_rng=True)
        bartlett = normal * pt.tri(p, k=-1) + pt.sqrt(chi_squared)[..., None] * pt.eye(p)
        root = pt.linalg.solve_triangular(
            bartlett, pt.linalg.cholesky(scale).mT, lower=True, b_ndim=2
        )
        op = cls(inputs=[rng, size, nu, scale], outputs=[next_rng, root.mT @ root])
        return op(rng, size, nu, scale)


class InverseWishart(Continuous):
    """The inverse-Wishart distribution over p x p covariance matrices.

    Its density is proportional to det(X)^-((nu + p + 1) / 2) exp(-tr(scale X^-1) / 2), and its
    mean is scale / (nu - p - 1), as in `scipy.stats.invwishart`.

    Parameters
    ----------
    nu : tensor-like of float
        Degrees of freedom, above p - 1. They may be fractional, or random.
    scale : tensor-like of shape (..., p, p)
        Positive definite.

    See Also
    --------
    MultivariatePoisson : Counts whose covariance this may be.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import tallymc as tm
    >>> with pm.Model():
    ...     cov = tm.InverseWishart("cov", nu=6.5, scale=np.eye(3))
    >>> cov.ndim
    2
    """

    rv_type = InverseWishartRV
    rv_op = InverseWishartRV.rv_op

    @classmethod
    def dist(cls, nu: Any, scale: Any, **kwargs: Any) -> TensorVariable:
        nu, scale = (pt.as_tensor(value).astype("float64") for value in (nu, scale))
        if scale.ndim < 2:
            raise ValueError("The scale of an InverseWishart must be a square matrix.")
        return super().dist([nu, scale], **kwargs)

    def support_point(rv: TensorVariable, size: Any, nu: Any, scale: Any) -> TensorVariable:
        # The mean, where there is one.
        point = scale / pt.maximum(nu - scale.shape[-1] - 1, 1)[..., None, None]
        if rv_size_is_none(size):
            return point
        return pt.full(pt.concatenate([size, scale.shape[-2:]]), point)

    def logp(value: TensorVariable, nu: Any, scale: Any) -> TensorVariable:
        p = scale.shape[-1]
        factor, scale_factor = pt.linalg.cholesky(value), pt.linalg.cholesky(scale)
        whitened = pt.linalg.solve_triangular(factor, scale_factor, lower=True, b_ndim=2)
        log_density = 0.5 * (
            nu * (_log_det(scale_factor) - p * np.log(2))
            - (nu + p + 1) * _log_det(factor)
            - pt.square(whitened).sum(axis=(-2, -1))
        ) - _log_multigamma(nu / 2, p)
        # The Cholesky factor of a matrix outside the support is NaN.
        log_density = pt.switch(pt.isnan(log_density), -np.inf, log_density)
        return check_parameters(log_density, nu > p - 1, msg="nu > p - 1")


@_default_transform.register(InverseWishartRV)
def _cholesky_transform(op: InverseWishartRV, rv: TensorVariable) -> CholeskyCovTransform:
    scale = rv.owner.inputs[-1]
    return CholeskyCovTransform(n=scale.type.shape[-1] or scale.shape[-1])


def _of_each_sample(by_class: TensorVariable, label: TensorVariable) -> TensorVariable:
    """Index by class a parameter that may be shared by all classes."""
    return by_class[pt.minimum(label, by_class.shape[0] - 1)]


def _offset(log_depth: Any, covariates: Any, effect: Any) -> TensorVariable:
    if covariates.type.shape[-1] == 0:
        return log_depth[:, None]
    return log_depth[:, None] + covariates @ effect


class LogRateRV(DrawnInSteps):
    """The latent log rates. They include depth and covariates, which keeps those centred."""

    name = "log_rate"
    extended_signature = "[rng],[size],(k,d),(g,d,d),(n),(n),(n,c),(c,d),(n,d)->[rng],(n,d)"
    _print_name = ("LogRate", "\\operatorname{LogRate}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        mu, cov, label, log_depth, covariates, effect, _ = parameters
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, normal = pt.random.normal(
            size=(label.shape[0], mu.shape[-1]), rng=rng, return_next_rng=True
        )
        noise = (_of_each_sample(pt.linalg.cholesky(cov), label) * normal[:, None, :]).sum(axis=-1)
        draw = _of_each_sample(mu, label) + _offset(log_depth, covariates, effect) + noise
        inputs = [rng, size, *parameters]
        return cls(inputs=inputs, outputs=[next_rng, draw])(*inputs)


class LogRate(Continuous):
    rv_type = LogRateRV
    rv_op = LogRateRV.rv_op

    @classmethod
    def dist(cls, *parameters: Any, **kwargs: Any) -> TensorVariable:
        return super().dist(list(parameters), **kwargs)

    def support_point(rv: TensorVariable, size: Any, *parameters: Any) -> TensorVariable:
        return parameters[-1]

    def logp(value: TensorVariable, *parameters: Any) -> TensorVariable:
        mu, cov, label, log_depth, covariates, effect, _ = parameters
        residual = value - _of_each_sample(mu, label) - _offset(log_depth, covariates, effect)
        factor = pt.linalg.cholesky(cov)
        # Whitening all samples by every class's factor is one solve, which beats gathering.
        whitened = pt.linalg.solve_triangular(factor, residual.T, lower=True, b_ndim=2)
        terms = pt.square(whitened).sum(axis=1) + _log_det(factor)[:, None]
        own = pt.eq(pt.arange(cov.shape[0])[:, None], pt.minimum(label, cov.shape[0] - 1))
        log_density = -0.5 * ((own * terms).sum() + value.size * np.log(2 * np.pi))
        return pt.switch(pt.isnan(log_density), -np.inf, log_density)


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

    Adds two variables to the model: `name`, the counts, and `name + "_log_rate"`, with::

        log_rate[i] ~ Normal(mu[label[i]] + log(depth[i]) + covariates[i] @ effect, cov[label[i]])

    `pm.sample` gives the log rates to tallymc's Gibbs step, along with `mu` if it is a
    `pm.Normal` or `pm.StudentT`, `cov` if it is an `InverseWishart`, and `effect` if it is a
    `pm.Normal`, where nothing else depends on them.

    Parameters
    ----------
    name : str
        Of the counts.
    mu : tensor-like of shape (n_classes, n_genes) or (n_genes,)
        The mean log concentrations, for each class or for all.
    cov : tensor-like of shape (n_classes, n_genes, n_genes) or (n_genes, n_genes)
        Their covariance, likewise.
    label : array-like of shape (n_samples,), optional
        Integers from 0. Without it, a class axis runs over the samples instead.
    depth : float or tensor-like of shape (n_samples,), default 1
        Positive, and not a logarithm. It may be random.
    covariates : array-like of shape (n_samples, n_covariates), optional
        A design, which needs `effect`.
    effect : tensor-like of shape (n_covariates, n_genes), optional
        What a unit of each covariate adds to each log concentration.
    observed : array-like of shape (n_samples, n_genes), optional
        Raw counts.
    dims : tuple of str, optional
        The names of the sample and gene dimensions.

    Returns
    -------
    TensorVariable
        The counts.

    See Also
    --------
    OptimalBayesianClassifier.from_trace : A classifier from such a model's draws.
    PoissonGibbs : Its step method.

    References
    ----------
    Knight, Ivanov and Dougherty (2014). MCMC implementation of the optimal Bayesian classifier for
    non-Gaussian models. doi:10.1186/s12859-014-0401-3

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import tallymc as tm
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 5, shape=2)
    ...     cov = tm.InverseWishart("cov", 10, 7 * np.eye(2))
    ...     counts = tm.MultivariatePoisson("counts", mu, cov, observed=[[3, 9], [5, 14]])
    >>> [rv.name for rv in model.free_RVs]
    ['mu', 'cov', 'counts_log_rate']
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
