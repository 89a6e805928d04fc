"""Digests of data, settings and code, which tell whether a stored result still holds."""

import dis
import inspect
import sys
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
from sklearn.base import BaseEstimator

_CLASS_CONTENT = FunctionType, int, float, str, tuple


def fingerprint(value: Any) -> str:
    """A digest that changes with data, with settings, and with the code of a user's function."""
    return joblib.hash(_content(value, ()), hash_name="sha1")


def _content(value: Any, enclosing: tuple[int, ...]) -> Any:
    if id(value) in enclosing:
        return "itself"

    def of(*parts: Any) -> list[Any]:
        return [_content(part, (*enclosing, id(value))) for part in parts]

    match value:
        case type() | FunctionType() if release := _release_of(
            value.__module__, value.__qualname__
        ):
            return [value.__module__, value.__qualname__, release]
        case type():
            own = {key: one for key, one in vars(value).items() if isinstance(one, _CLASS_CONTENT)}
            return of(value.__bases__, own)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
            return of(value.__code__, value.__defaults__, value.__kwdefaults__, cells, used)
        case CodeType():
            return [value.co_code, value.co_names, *of(value.co_consts)]
        case MethodType():
            return of(value.__func__, value.__self__)
        case ModuleType():
            return value.__name__, _release_of(value.__name__) or inspect.getsource(value)
        case partial():
            return of(value.func, value.args, value.keywords)
        case Mapping():
            return of(*sorted(value.items(), key=lambda item: repr(item[0])))
        case list() | tuple():
            return of(*value)
    is_users = hasattr(value, "__dict__") and not _release_of(type(value).__module__)
    if is_users or isinstance(value, BaseEstimator):
        return of(type(value), vars(value))
    return joblib.hash(value, hash_name="sha1")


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
