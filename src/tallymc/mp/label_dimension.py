"""Lets `az.summary` and `az.psense_summary` tabulate a trace with a dimension named "label".

ArviZ 1 stacks a table's rows along a scratch dimension that it also calls "label", and fails on
the clash. Those functions have no option for it, so its default is renamed; no output shows it.
"""

from arviz_base import dataset_to_dataframe


def free_label_dimension() -> None:
    dataset_to_dataframe.__defaults__ = tuple(
        "stacked_label" if default == "label" else default
        for default in dataset_to_dataframe.__defaults__
    )
