"""What the API reference lists. Run this file to check those docstrings with numpydoc.

Arguments narrow the check to the names that begin with them, such as `tallymc.studies`.
"""

import inspect
import sys
from collections.abc import Iterator
from pkgutil import resolve_name

from numpydoc.validate import validate

# A summary here stands on the first line and may be a noun phrase. It needs no longer
# description, and a return value may be given by its type alone.
WAIVED = {"GL01", "SS05", "ES01", "RT03"}
# A class's See Also and Examples serve its members too.
WAIVED_FOR_MEMBERS = WAIVED | {"SA01", "EX01"}


def members_of(class_name: str) -> dict[str, str]:
    """The public members that tallymc wrote, each as a "method" or a "property"."""
    kind = resolve_name(class_name)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tallymc.")]
    foreign = {name for base in kind.__mro__ if base not in ours for name in vars(base)}
    foreign |= {"logp", "support_point"}  # PyMC finds these on a distribution by name.
    found = {}
    for name in dict.fromkeys(name for base in ours for name in vars(base) if name[0] != "_"):
        member = getattr(kind, name)
        code = getattr(member, "fget", None) or getattr(member, "func", member)
        written_here = inspect.isroutine(code) and str(code.__module__).startswith("tallymc.")
        # An override without a docstring is a hook for that library, such as a step's `step`.
        if written_here and (code.__doc__ or name not in foreign):
            found[name] = "method" if callable(member) else "property"
    return found


def public_names(module_name: str = "tallymc") -> Iterator[tuple[str, set[str]]]:
    """Each dotted name, with the checks that do not apply to it."""
    module = resolve_name(module_name)
    for short_name in module.__all__:
        name, item = f"{module_name}.{short_name}", getattr(module, short_name)
        if inspect.ismodule(item):
            yield from public_names(name)
            continue
        # A PyMC distribution documents the arguments of its `dist`, not of its constructor.
        yield name, WAIVED | ({"PR01", "PR02"} if hasattr(item, "dist") else set())
        for member in members_of(name) if inspect.isclass(item) else ():
            yield _where_documented(item, member), WAIVED_FOR_MEMBERS


def _where_documented(kind: type, member: str) -> str:
    """An override may inherit its docstring, which is then checked once, where it stands."""
    bases = [base for base in kind.__mro__ if member in vars(base)]
    owner = next((base for base in bases if vars(base)[member].__doc__), bases[0])
    return f"{owner.__module__}.{owner.__qualname__}.{member}"


def faults(*prefixes: str) -> dict[str, list[str]]:
    """numpydoc's complaints, by public name."""
    found = {
        name: [f"{code} {text}" for code, text in validate(name)["errors"] if code not in waived]
        for name, waived in public_names()
        if name.startswith(prefixes or "")
    }
    return {name: complaints for name, complaints in found.items() if complaints}


if __name__ == "__main__":
    failed = faults(*sys.argv[1:])
    for name, complaints in failed.items():
        print(name, *complaints, sep="\n    ")
    sys.exit(f"{len(failed)} public names lack a full docstring." if failed else 0)
