"""The levels as files for the tree viewers iTOL and Microreact."""

import colorsys
from collections.abc import Iterable
from itertools import chain, count

from tallymc.bicluster.posterior.agreement import match_rows
from tallymc.bicluster.posterior.levels import Levels
from tallymc.io.outputs import as_csv
from tallymc.io.text import printable
from tallymc.io.trees import Tree

# Stepping round the hues by the golden ratio keeps neighbours apart, however many there are.
HUE_STEP = 0.381966
LIGHTNESS = (0.6, 0.78, 0.68)


def colours(names: Iterable[str]) -> dict[str, str]:
    """A colour for each cluster, given level by level. A parent's first child has its colour."""
    found: dict[str, str] = {}
    childless: dict[str, str] = {}
    steps = count()
    for name in names:
        if (colour := childless.pop(name.rpartition(".")[0], None)) is None:
            step = next(steps)
            rgb = colorsys.hls_to_rgb(0.57 + step * HUE_STEP, LIGHTNESS[step % 3], 0.6)
            colour = "#" + "".join(f"{round(255 * part):02x}" for part in rgb)
        found[name] = childless[name] = colour
    return found


def annotation_files(levels: Levels, tree: Tree | None) -> dict[str, bytes]:
    """Each file's content by its name. With a tree, rows are named as its tips are."""
    table = levels.table()
    if tree is not None:
        row = match_rows(table.index, tree.tips, "tree")
        table = table.iloc[row[row >= 0]].set_axis(tree.tips[row >= 0].rename("id"))
    names = [levels.names(depth)[levels.order(depth)] for depth in range(len(levels.titles))]
    files, colour = {}, colours(chain(*names))
    for title, clusters in zip(levels.titles, names, strict=True):
        table[f"{title}__colour"] = table[title].map(colour)
        lines = [
            ["DATASET_COLORSTRIP"],
            ["SEPARATOR TAB"],
            ["DATASET_LABEL", title],
            ["COLOR", "#000000"],
            ["LEGEND_TITLE", title],
            ["LEGEND_SHAPES", *"1" * len(clusters)],
            ["LEGEND_COLORS", *clusters.map(colour)],
            ["LEGEND_LABELS", *clusters],
            ["DATA"],
        ]
        lines += [
            [" ".join(printable(str(row)).split()), colour[name], name]
            for row, name in table[title].items()
        ]
        files[f"itol_{title}.txt"] = "".join("\t".join(line) + "\n" for line in lines).encode()
    return files | {"microreact.csv": as_csv(table.reset_index())}
