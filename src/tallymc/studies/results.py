"""The outcome of a study: every repeat's error, and their paired summary."""

from dataclasses import dataclass

import pandas as pd

from tallymc.errors import InputError, name_some


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Holdout errors of several classifiers on the same repeated splits.

    Attributes
    ----------
    errors : a row for each condition, `repeat` and `classifier`, with its `error`. That is the
        mean of the classes' own errors, `error_<class>`, weighted by their shares.
    conditions : the columns that tell conditions apart: "n_train", and any swept settings.
    title : what was studied.
    """

    errors: pd.DataFrame
    conditions: tuple[str, ...]
    title: str

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Mean errors, and differences from the baseline, which by default is the first classifier.

        Returns
        -------
        By condition and classifier: `error` and its standard error `se`; `difference`, positive
        where the baseline is better, and `difference_se`, from differences within each repeat;
        and `repeats`. On one table, the standard errors cover the choice of splits only, and
        not what other samples would show.
        """
        errors, names = self.errors, self.errors["classifier"].unique().tolist()
        baseline = names[0] if baseline is None else baseline
        if baseline not in names:
            raise InputError(f"The baseline {baseline!r} is none of {name_some(names, 20)}.")
        same_split = [errors[column] for column in (*self.conditions, "repeat")]
        reference = errors["error"].where(errors["classifier"] == baseline)
        paired = errors["error"] - reference.groupby(same_split).transform("first")
        return (
            errors.assign(difference=paired)
            .groupby([*self.conditions, "classifier"], sort=False)
            .agg(
                error=("error", "mean"),
                se=("error", "sem"),
                difference=("difference", "mean"),
                difference_se=("difference", "sem"),
                repeats=("error", "size"),
            )
        )

    def __repr__(self) -> str:
        return f"{self.title}\n{self.summary().round(4).to_string()}"
