"""Digests and short names of Python objects, which are the same in every process.

A pickle's bytes would not do: they hold line numbers, the order of sets and random class ids.
"""

import copyreg
import dis
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pickle import PickleBuffer
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

_SCALARS = (type(None), bool, int, float, complex, str, bytes, bytearray, PickleBuffer)


class Imported(NamedTuple):
    """What goes by its name, since any process can import it."""

    module: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def imported(value: Any) -> Imported | None:
    """The name of a function or class at the top of a module, other than the main script."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module == "__main__":
        return None
    return Imported(module, name) if getattr(sys.modules.get(module), name, None) is value else None


def fingerprint(value: Any) -> str:
    """A digest of data, or of code together with the values that it has captured."""
    digest = hashlib.sha256()
    for item in contents(value):
        binary = isinstance(item, bytes | bytearray | PickleBuffer)
        digest.update(PickleBuffer(item).raw() if binary else repr(item).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:12]


def contents(value: Any) -> Iterator[Any]:
    """The scalars, buffers and `Imported` names within `value`, and tuples for its structure."""
    pending, seen = [value], dict[int, tuple[int, Any]]()
    while pending:
        item = pending.pop()
        if type(item) in _SCALARS:
            yield item
        elif isinstance(item, os.PathLike):
            yield os.fspath(item)
        elif isinstance(item, ModuleType):
            yield Imported(item.__name__)
        elif name := item if isinstance(item, Imported) else imported(item):
            yield name
        elif id(item) in seen:
            yield "again", seen[id(item)][0]
        else:
            if not isinstance(item, tuple | frozenset | CodeType):  # Python may share equal ones
                seen[id(item)] = len(seen), item  # held, so that its id is not reused
            parts = _parts(item)
            yield type(item).__name__, len(parts)
            pending += reversed(parts)


def describe(value: Any) -> str:
    """A function's name for a report, with the numbers and words that are bound to it."""
    if isinstance(value, partial):
        name, given, named = describe(value.func), value.args, value.keywords
    elif isinstance(value, FunctionType):
        name, given = value.__name__, value.__code__.co_consts if value.__name__[0] == "<" else ()
        named = {} if imported(value) else _captured(value)
    else:
        return getattr(value, "__name__", type(value).__name__)
    shown = [repr(each) for each in given if isinstance(each, int | float | str)]
    shown += [f"{k}={v!r}" for k, v in named.items() if isinstance(v, int | float | str)]
    return f"{name}({', '.join(shown)[:60]})" if shown else name


def without_addresses(text: str) -> str:
    """Objects as they print, less their places in memory."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _parts(item: Any) -> list[Any]:
    if type(item) in (list, tuple):
        return list(item)
    if type(item) is dict:
        return list(item.items())
    if isinstance(item, set | frozenset):
        return sorted(map(fingerprint, item))
    if isinstance(item, FunctionType):
        return [item.__code__, _captured(item)]
    if isinstance(item, CodeType):
        modules = [Imported(name) for name in _operands(item, "IMPORT_NAME")]
        return [item.co_code, item.co_consts, item.co_names, modules]
    if isinstance(item, MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if isinstance(item, type):
        members = [
            (name, member)
            for name, member in sorted(vars(item).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        return [item.__name__, item.__bases__, members]
    return _state(item)


def _state(item: Any) -> list[Any]:
    """What pickling would save. Nothing is ever loaded from it."""
    try:
        reducer = copyreg.dispatch_table.get(type(item))
        state = reducer(item) if reducer else item.__reduce_ex__(5)
    except Exception:  # a lock or an open file, whose class may raise anything
        return []
    if isinstance(state, str):
        return [state, getattr(item, "__wrapped__", None)]
    return [list(each) if isinstance(each, Iterator) else each for each in state]


def _captured(function: FunctionType) -> dict[str, Any]:
    """Its defaults, its closure, and the globals that it reads."""
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    found = dict(zip(names, defaults, strict=False)) | (function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    scope = function.__globals__
    return {name: scope[name] for name in _operands(code, "LOAD_GLOBAL") if name in scope} | found


def _operands(code: CodeType, operation: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == operation)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _operands(constant, operation)
