"""The time and memory of the default classifier on simulated tables of several sizes.

    uv run python -m tests.benchmarks.transcriptome_speed 18000x40 18000x1000 2000x40:all

A size is genes x samples; after a colon comes the `genes` setting.
"""

import resource
import sys
import time

import tallymc as tm

NEW_SAMPLES = 100


def timed(what, work):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    print(f"  {what}: {time.process_time() - cpu:.2f} CPU s, {time.perf_counter() - wall:.2f} s")
    return result


def run(case):
    size, _, genes = case.partition(":")
    n_genes, n_samples = map(int, size.split("x"))
    counts, labels = tm.studies.simulate_transcriptome((n_samples + NEW_SAMPLES) // 2, n_genes)
    classifier = tm.OptimalBayesianClassifier(genes or "auto")
    print(case)
    timed("fit", lambda: classifier.fit(counts[:n_samples], labels))
    timed(f"predict {NEW_SAMPLES}", lambda: classifier.predict(counts[n_samples:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"  {classifier.convergence_report()}\n  peak memory so far: {peak:.2f} GiB", flush=True)


if __name__ == "__main__":
    # This first small case pays for imports and compilation.
    for case in ["60x10", *sys.argv[1:]]:
        run(case)
