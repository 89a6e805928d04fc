"""Write docs/api.md from the docstrings: `uv run python docs/build_api.py`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import tallymc

HEADER = "# API reference\n\nBuilt from the docstrings by `uv run python docs/build_api.py`.\n"


def _signature(item: Any) -> str:
    # A PyMC distribution takes a name, and then the arguments of its `dist`.
    is_distribution = inspect.isclass(item) and vars(item).keys() & {"dist", "__new__"} == {"dist"}
    parameters = inspect.signature(item.dist if is_distribution else item).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    text = str(inspect.Signature(plain))
    return f"(name, {text[1:]}" if is_distribution else text


def _entry(name: str, item: Any, level: int) -> Iterator[str]:
    if not (item.__doc__ and (text := inspect.cleandoc(item.__doc__))):
        return
    has_arguments = callable(item) and not (inspect.isclass(item) and issubclass(item, Exception))
    summary, _, details = text.partition("\n\n")
    yield f"{'#' * level} `{name}`\n"
    yield f"{summary}\n"
    if block := "\n\n".join(filter(None, [has_arguments and name + _signature(item), details])):
        yield f"```text\n{block}\n```\n"
    if inspect.isclass(item) and "dist" not in vars(item):
        ours = [base for base in item.__mro__ if base.__module__.startswith("tallymc")]
        members = {member: value for base in ours[::-1] for member, value in vars(base).items()}
        for member, value in members.items():
            if member[0] != "_" and isinstance(value, property | classmethod | FunctionType):
                shown = value if isinstance(value, property) else getattr(item, member)
                if inspect.getmodule(getattr(shown, "fget", shown)).__name__.startswith("tallymc"):
                    yield from _entry(f"{item.__name__}.{member}", shown, level + 1)


def _section(module: ModuleType) -> Iterator[str]:
    members = {name: getattr(module, name) for name in module.__all__}
    yield f"## {module.__name__}\n"
    for name, item in members.items():
        if not inspect.ismodule(item):
            yield from _entry(name, item, 3)
    for item in filter(inspect.ismodule, members.values()):
        yield from _section(item)


def reference() -> str:
    return "\n".join([HEADER, *_section(tallymc)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
