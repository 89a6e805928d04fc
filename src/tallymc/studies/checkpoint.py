"""Finished repeats on disk, each filed under a digest of its data, settings and code."""

import dis
import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TextIO

import cloudpickle
from joblib.hashing import NumpyHasher

from tallymc.errors import InputError
from tallymc.io.outputs import check_writable

_HEADER = '{"format": "tallymc study", "version": 1}\n'


class Checkpoint:
    """Each class's error by (digest, repeat), with a line appended to a file for each."""

    def __init__(self, file: TextIO | None = None) -> None:
        self.errors: dict[tuple[str, int], list[float]] = {}
        self._file = file

    def add(self, digest: str, repeat: int, errors: list[float]) -> None:
        self.errors[digest, repeat] = errors
        if self._file is not None:
            self._file.write(json.dumps([digest, repeat, errors]) + "\n")


@contextmanager
def open_checkpoint(path: str | PathLike[str] | None) -> Iterator[Checkpoint]:
    """What the file holds, to add to; without a path, a checkpoint in memory."""
    if path is None:
        yield Checkpoint()
        return
    path = Path(path)
    check_writable([path], overwrite=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", buffering=1, encoding="ascii", errors="replace") as file:
        file.seek(0)
        header = file.readline(len(_HEADER))
        if header not in ("", _HEADER):
            raise InputError(f"{path} is not a study's checkpoint. Name a new file for it.")
        checkpoint = Checkpoint(file)
        for line in file:
            # A line that a kill cut short is no JSON, so its repeat is run again.
            with suppress(json.JSONDecodeError):
                digest, repeat, errors = json.loads(line)
                checkpoint.errors[digest, repeat] = errors
        file.write("\n" if header else _HEADER)
        yield checkpoint


def fingerprint(value: Any) -> str:
    """A digest that changes with data, with settings, and with the code of a user's function."""
    return _CodeHasher("sha1").hash(value)


class _CodeHasher(NumpyHasher):
    """joblib's hasher, which knows a function or class only by name, extended to what it does.

    A hash of cloudpickle's output would miss an edit to an imported module, and would change with
    line numbers and, for a class, in every process.
    """

    dispatch_table = cloudpickle.Pickler.dispatch_table  # Properties, class methods and the like.

    def reducer_override(self, value: Any) -> Any:
        content = None if value is list else _code_content(value)
        # Given as an object's state, the content may refer back to the value, as recursion does.
        return NotImplemented if content is None else (list, (), content)

    def memoize(self, value: Any) -> None:
        # Whether equal tuples are one object is an accident of compiling, and must not count.
        if not isinstance(value, tuple):
            super().memoize(value)


def _code_content(value: Any) -> Any:
    """What decides the behaviour of a piece of code; None for a value that pickles well."""
    match value:
        case type() | FunctionType() if release := _release_of(
            value.__module__, value.__qualname__
        ):
            return value.__module__, value.__qualname__, release
        case type():
            return value.__bases__, _definitions(value)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case ModuleType() if release := _release_of(value.__name__):
            return value.__name__, release
        case ModuleType():
            members = inspect.getmembers(value, lambda one: callable(one) or inspect.ismodule(one))
            return inspect.getsource(value), members
        case cached_property():
            return value.func
        case frozenset():
            return set(value)  # joblib sorts a set, whose order differs between processes.
    # A cache or numba's dispatcher stands for the function inside it.
    return getattr(value, "__wrapped__", None) if callable(value) else None


def _definitions(kind: type) -> dict[str, Any]:
    """A class's methods and constants, without what Python itself records on it."""
    return {
        name: member
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }


def _release_of(module: str, qualified_name: str = "") -> str | None:
    """The version that stands for a library's code. A user's own may be edited between runs."""
    name = str(module).partition(".")[0]
    if "<locals>" in qualified_name:
        return None
    if name in sys.stdlib_module_names:
        return "python"
    if name == "tallymc":
        return version(name)
    package = sys.modules.get(name)
    installed = "site-packages" in str(getattr(package, "__file__", ""))
    return str(getattr(package, "__version__", "installed")) if installed else None


def _global_names(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_global_names(one) for one in code.co_consts if isinstance(one, CodeType)))
