"""The default model declared in PyMC, and the step method that `pm.sample` assigns to it."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor import TensorVariable

from tallymc.errors import InputError
from tallymc.mp.assignment import Point, offer_gibbs_step, offered_model
from tallymc.mp.factor.kernel import advance
from tallymc.mp.factor.learning import Learnt
from tallymc.mp.factor.prior import BASELINE_SD
from tallymc.mp.factor.state import State, Target
from tallymc.sampling.threads import one_blas_thread


def build_factor_model(learnt: Learnt) -> pm.Model:
    """The model of these counts. `FactorPrior` explains its terms."""
    data, prior, _ = learnt
    coords = {name: values for name, values in data.coords.items() if len(values)}
    coords |= {
        "contrast": np.arange(len(data.labels) - 1),
        "factor": np.arange(len(prior.score_sd)),
    }
    with pm.Model(coords=coords) as model:
        half_dof = prior.variance_dof / 2
        variance = pm.InverseGamma(
            "variance", half_dof, half_dof * prior.variance_scale, dims="gene"
        )
        sigma = pm.Deterministic("sigma", pt.sqrt(variance), dims="gene")

        def in_gene_units(name: str, variances: np.ndarray, dim: str) -> TensorVariable:
            return pm.Normal(name, sigma=np.sqrt(variances)[:, None] * sigma, dims=(dim, "gene"))

        baseline = pm.Normal("baseline", sigma=BASELINE_SD, dims="gene")
        difference = pm.NormalMixture(
            "difference",
            w=prior.effect_weights[:, None],
            mu=0,
            sigma=sigma[:, None] * np.sqrt(prior.effect_variances),
            dims=("contrast", "gene"),
        )
        loading = in_gene_units("loading", prior.loading_variances, "factor")
        mu = baseline + prior.contrasts @ difference
        mean = mu[data.label_index] + prior.design[prior.loading_rows].T @ loading
        if len(data.covariate_names):
            effect = in_gene_units("effect", prior.covariate_variances, "covariate")
            mean += prior.covariates @ effect
            mu -= prior.covariate_means @ effect
        pm.Deterministic(
            "mu", mu + prior.centre + prior.new_shift[0][:, None], dims=("label", "gene")
        )
        log_rate = pm.Normal(
            "log_rate", mean + prior.offset(data)[:, None], sigma, dims=("obs", "gene")
        )
        counts = pm.Poisson("counts", pt.exp(log_rate), observed=data.counts, dims=("obs", "gene"))
    counts.tag.declared = learnt, list(model.basic_RVs)
    offer_gibbs_step(model)
    return model


def coefficients_of(draws: Any) -> np.ndarray:
    """(..., coefficient, gene), from a point or a posterior of the model."""
    blocks = [
        np.asarray(draws[name]) for name in ("difference", "effect", "loading") if name in draws
    ]
    return np.concatenate([np.asarray(draws["baseline"])[..., None, :], *blocks], axis=-2)


def _declared(model: pm.Model | None) -> Learnt | None:
    """What the model was built from, provided that nothing in it has been changed or added."""
    if model is None or model.potentials or "counts" not in model:
        return None
    learnt, variables = getattr(model["counts"].tag, "declared", (None, None))
    return learnt if variables == list(model.basic_RVs) else None


class FactorGibbs(BlockedStep):
    """The compiled Gibbs step of the default model. A model altered in any way is left to NUTS."""

    name = "factor_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {}
    default_tune_steps = 200

    def __init__(
        self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None, **unused: Any
    ) -> None:
        model = pm.modelcontext(model)
        learnt = _declared(model)
        if learnt is None or (vars is not None and len(vars) != len(model.free_RVs)):
            raise InputError('FactorGibbs samples only the whole, unaltered model of prior="auto".')
        self.vars, self.learnt, self.target = model.value_vars, learnt, Target.of(*learnt)
        self.rng, self.restart = np.random.default_rng(rng), False

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.restart = tune > 0

    @one_blas_thread()
    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        state = State(
            point["log_rate"].copy(), coefficients_of(point), np.exp(point["variance_log__"])
        )
        if self.restart:
            state = State.dispersed(self.target, self.learnt.approximation, self.rng)
            self.restart = False
        advance(self.rng, self.target, state, 1, 1)
        prior, coefficients = self.learnt.prior, state.coefficients
        changed = {
            "variance_log__": np.log(state.variance),
            "baseline": coefficients[0],
            "difference": coefficients[prior.effect_rows],
            "effect": coefficients[prior.covariate_rows],
            "loading": coefficients[prior.loading_rows],
            "log_rate": state.log_rate,
        }
        return {name: changed[name] for name in point}, [{}]

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        model = offered_model(var)
        fits = _declared(model) is not None and var in model.free_RVs
        return Competence.IDEAL if fits else Competence.INCOMPATIBLE


STEP_METHODS.insert(0, FactorGibbs)
