"""CPU time of one run of the paper's protocol, which took its authors 30 s, and of calibration."""

import time

import numpy as np

import tallymc as tm
from tallymc import studies
from tallymc.classifier.fitting.moment_prior import calibrate

GENES = ["gene01", "gene02", "gene03", "gene04"]
PROBLEMS, N_PER_CLASS, N_TEST_PER_CLASS = 10, 20, 3000


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def protocol(kind, train, new):
    kind(GENES, "paper", depth_column="depth").fit(*train).predict(new)


def time_one(seed):
    problem, rng = studies.ic_problem(seed), np.random.default_rng(seed)
    train, (new, _) = problem.sample(N_PER_CLASS, rng), problem.sample(N_TEST_PER_CLASS, rng)
    return {
        "OptimalBayesianClassifier": seconds(protocol, tm.OptimalBayesianClassifier, train, new),
        "QuickOBC": seconds(protocol, studies.QuickOBC, train, new),
        "calibration, 100 pairs": seconds(calibrate, problem.draw(N_PER_CLASS, rng), GENES, rng),
    }


if __name__ == "__main__":
    time_one(0)
    times = [time_one(seed) for seed in range(PROBLEMS)]
    for name in times[0]:
        print(f"{name}: median {np.median([one[name] for one in times]):.3f} CPU seconds")
