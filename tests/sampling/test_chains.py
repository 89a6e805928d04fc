import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallymc.sampling.chains import Chains


class Counter:
    """A chain that records the sweep of each draw, and a random number."""

    def __init__(self, seed, interrupt_at=np.inf):
        self.sweeps, self.rng, self.interrupt_at = 0, np.random.default_rng(seed), interrupt_at

    def __call__(self, n_draws, thin):
        at = self.sweeps + thin * np.arange(1, n_draws + 1)
        self.sweeps = at[-1]
        if self.sweeps > self.interrupt_at:
            raise KeyboardInterrupt
        return {"sweep": at, "noise": self.rng.random((n_draws, 2))}


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 50), st.integers(130, 2_000))
def test_chains_that_never_agree_keep_evenly_spaced_draws_within_the_budget(n, thin, batch, budget):
    chains = Chains([Counter(0), Counter(1)], batch, budget)
    chains.warm_up(7)
    run = chains.sample(n, lambda _: False, thin)
    assert run.ending == "budget"
    assert run.draws["noise"].shape == (2, n, 2)
    assert (np.diff(run.draws["sweep"]) == run.thin).all()
    assert run.draws["sweep"].min() > 7
    assert budget / 4 < run.draws["sweep"].max() == chains.sweeps <= budget


def test_a_run_doubles_until_the_chains_agree_and_forgets_its_start():
    run = Chains([Counter(0)], 10).sample(40, lambda draws: draws["sweep"].min() > 25)
    assert (run.ending, run.thin) == ("agreed", 4)


def test_threads_change_nothing():
    one, other = (Chains([*map(Counter, range(3))], 4, threads=n).draw(9, 2) for n in (1, 3))
    np.testing.assert_array_equal(one["noise"], other["noise"])
    assert len(np.unique(one["noise"])) == 3 * 9 * 2


def test_ctrl_c_keeps_the_draws_so_far_if_there_are_any():
    run = Chains([Counter(0), Counter(1, interrupt_at=25)], 10).sample(100, lambda _: True)
    assert run.ending == "interrupt"
    assert run.draws["sweep"].shape == (2, 20)
    with pytest.raises(KeyboardInterrupt):
        Chains([Counter(0, interrupt_at=5)], 10).sample(100, lambda _: True)
