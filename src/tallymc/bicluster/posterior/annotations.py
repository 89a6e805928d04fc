"""The levels as files for the tree viewers iTOL and Microreact."""

import colorsys

import pandas as pd

from tallymc.bicluster.posterior.agreement import match_rows
from tallymc.bicluster.posterior.levels import Levels
from tallymc.io.outputs import as_csv
from tallymc.io.text import printable
from tallymc.io.trees import Tree

# Stepping round the hues by the golden ratio keeps neighbours apart, however many there are.
HUE_STEP = 0.381966
LIGHTNESS = (0.55, 0.75, 0.65)


def colours(names: pd.Index) -> dict[str, str]:
    """A colour for each of a level's clusters, which are given in the order of their names."""
    found = {}
    for place, name in enumerate(names):
        rgb = colorsys.hls_to_rgb(0.57 + place * HUE_STEP, LIGHTNESS[place % 3], 0.6)
        found[name] = "#" + "".join(f"{round(255 * part):02x}" for part in rgb)
    return found


def annotation_files(levels: Levels, tree: Tree | None) -> dict[str, bytes]:
    """Each file's content by its name. With a tree, rows are named as its tips are."""
    table = levels.table()
    if tree is not None:
        row = match_rows(table.index, tree.tips, "tree")
        table = table.iloc[row[row >= 0]].set_axis(tree.tips[row >= 0].rename("id"))
    files = {}
    for depth, title in enumerate(levels.titles):
        colour = colours(levels.names(depth)[levels.order(depth)])
        table[f"{title}__colour"] = table[title].map(colour)
        lines = [
            ["DATASET_COLORSTRIP"],
            ["SEPARATOR TAB"],
            ["DATASET_LABEL", title],
            ["COLOR", "#000000"],
            ["LEGEND_TITLE", title],
            ["LEGEND_SHAPES", *"1" * len(colour)],
            ["LEGEND_COLORS", *colour.values()],
            ["LEGEND_LABELS", *colour],
            ["DATA"],
        ]
        lines += [
            [" ".join(printable(str(row)).split()), colour[name], name]
            for row, name in table[title].items()
        ]
        files[f"itol_{title}.txt"] = "".join("\t".join(line) + "\n" for line in lines).encode()
    return files | {"microreact.csv": as_csv(table.reset_index())}
