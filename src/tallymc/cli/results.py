"""Writing what a command made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tallymc.cli.terminal import say
from tallymc.errors import InputError
from tallymc.io.outputs import as_csv, check_writable, staged

if TYPE_CHECKING:
    import pandas as pd

    from tallymc.report import Fit

FIT, REPORT = "fit.nc", "report.html"


def check_outputs(outputs: list[Path], inputs: Iterable[Path | None], *, overwrite: bool) -> None:
    """Before any work: the results can be written, and none would replace an input."""
    for source in filter(None, inputs):
        if source.exists() and any(out.exists() and out.samefile(source) for out in outputs):
            raise InputError(f"The result would replace the input {source}. Choose another --out.")
    check_writable(outputs, overwrite=overwrite)


def write_results(
    fit: Fit, folder: Path, tables: Mapping[str, pd.DataFrame], *, overwrite: bool
) -> None:
    """Write the fit, its tables and its report together, and say the answer."""
    from tallymc.report import page_of

    names = [FIT, *tables, REPORT]
    with staged([folder / name for name in names], overwrite=overwrite) as drafts:
        fit.save(drafts[0])
        page = page_of(fit)
        contents = [*map(as_csv, tables.values()), page.html()]
        for draft, content in zip(drafts[1:], contents, strict=True):
            draft.write_bytes(content)
    say("", *page.answer)
    if fit.converged_:
        say(page.verdict)
    say("", f"Wrote {', '.join(names[:-1])} and the report, {folder / REPORT}")
