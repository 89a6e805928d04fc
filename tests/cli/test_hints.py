import numpy as np
import pandas as pd

from tallymc.cli.hints import undeclared


def test_only_patient_ids_and_columns_that_follow_the_class_are_pointed_out():
    labels = pd.Series(np.repeat(["case", "control"], 15))
    columns = {
        "code": [f"P{row % 15}" for row in range(30)],
        "Donor": np.arange(30) // 2,
        "age": 40 + np.arange(30) % 12,
        "sex": np.resize(["F", "M"], 30),
        "file": [f"{row}.bam" for row in range(30)],
        "site": np.repeat([*"ABAB"], [13, 2, 2, 13]),
    }
    sheet = pd.DataFrame(columns).astype(str)
    advice = [
        hint.split("add ")[1].split(",")[0] for hint in undeclared(sheet, labels, has_groups=False)
    ]
    assert advice == ["--group-column 'code'", "--group-column 'Donor'", "--factor 'site'"]
    assert len(list(undeclared(sheet, labels, has_groups=True))) == 1
