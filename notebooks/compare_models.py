"""Compare priors, and then whole classifiers, on the cervical microRNAs of Witten et al. (2010)."""

import tallymc as tm

counts, labels = tm.datasets.load_cervical()
patients = counts.index.str[1:]  # N7 and T7 are from one patient.


def fit(genes, prior):
    return tm.OptimalBayesianClassifier(genes, prior).fit(counts, labels, groups=patients)


# The most abundant microRNAs are picked without the labels, so the list flatters no model.
panel = counts.sum().nlargest(4).index
priors = {"paper": "paper", "calibrated": "calibrated", "tight": tm.MPPrior(eta=8, kappa=200)}
columns = ["elpd", "elpd_diff", "dse", "weight"]

print("Which prior describes the counts best?")
fits = {name: fit(panel, prior) for name, prior in priors.items()}
print(tm.compare(fits)[columns].round(2))

print("\nWhich classifier predicts the labels best?")
classifiers = {
    "default": fit("auto", "auto"),
    "paper, 4 abundant genes": fits["paper"],
    "paper, 4 chosen genes": fit(4, "paper"),
    "logistic regression, 50 genes": tm.studies.Logistic(genes=50),
}
print(tm.compare(classifiers, score="labels")[columns].round(2))
