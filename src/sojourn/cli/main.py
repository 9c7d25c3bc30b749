"""The command line: each command's parser is generated from a public function's signature."""

import ast
import inspect
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import MISSING, asdict, field, make_dataclass
from typing import Annotated, Any, get_args

import sojourn
from sojourn.core import InputError, TrainingError, unknown
from sojourn.core.config import EnvConfig, Option
from sojourn.core.errors import Terminated
from sojourn.core.files import printable, to_json
from sojourn.core.machine import command_started, reserve_stdout

_FUNCTIONS: list[Callable[..., Any]] = [
    # Training.
    *(sojourn.demo, sojourn.imitate, sojourn.reward, sojourn.train, sojourn.reach),
    *(sojourn.ground, sojourn.transfer, sojourn.coordinate, sojourn.offline, sojourn.resume),
    # Using and comparing runs.
    *(sojourn.evaluate, sojourn.export, sojourn.report, sojourn.sweep),
    # Data, and the list of methods.
    *(sojourn.inspect, sojourn.convert, sojourn.record, sojourn.methods),
]
COMMANDS = {function.__name__: function for function in _FUNCTIONS}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 bad input, 130 after Ctrl-C, 143 after SIGTERM, 1 anything else."""
    token = command_started.set(time.monotonic())
    try:
        name, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
        if name in ("-h", "--help", "--version"):
            print(sojourn.__version__ if name == "--version" else _overview())
        elif name in COMMANDS:
            owns_process = argv is None and sys.stdout is sys.__stdout__
            _call_and_print(COMMANDS[name], _parse(COMMANDS[name], words), owns_process)
        else:
            raise unknown("command", name, COMMANDS)
    except (InputError, TrainingError, OSError) as error:
        print(printable(f"sojourn: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        return 143 if isinstance(stop, Terminated) else 130
    finally:
        command_started.reset(token)
    return 0


def _overview() -> str:
    lines = ["usage: sojourn COMMAND [OPTIONS]\n", f"{sojourn.__doc__}\n"]
    for name, function in COMMANDS.items():
        lines.append(f"  {name:<10} {str(function.__doc__).splitlines()[0]}")
    return "\n".join([*lines, "\n`sojourn COMMAND --help` lists a command's options."])


def _call_and_print(
    function: Callable[..., Any], arguments: dict[str, Any], owns_process: bool
) -> None:
    """Only the result reaches standard output. What an environment prints goes to standard error.

    C code may flush its buffers as late as the exit, so descriptor 1 is restored only where `main`
    has a caller in Python.
    """
    as_json = arguments.pop("json")
    stdout = sys.stdout
    with os.fdopen(reserve_stdout(), "w", -1, stdout.encoding, stdout.errors) as reserved:
        try:
            with redirect_stdout(sys.stderr):
                result = function(**arguments)
        finally:
            if not owns_process:
                os.dup2(reserved.fileno(), 1)
        results = result if isinstance(result, list) else [result]
        if isinstance(results[0], sojourn.Estimate):  # it has no run that would print its notes
            print(printable("\n".join(results[0].notes)), file=sys.stderr)
        if as_json:
            text = to_json(list(map(asdict, result)) if results is result else asdict(result))
        else:
            text = "\n".join(map(str, results))
        print(printable(text), file=reserved if owns_process else stdout)


def _parse(function: Callable[..., Any], words: list[str]) -> dict[str, Any]:
    """The function's keyword arguments. Tyro splits the words, and the parsers below read them."""
    import tyro

    options = [*_options(function), ("json", Option("Print the result as one JSON value."), False)]
    fields = [
        (name, _tyro_type(option, default), field(default=default))
        for name, option, default in options
    ]
    parsed: object = tyro.cli(
        make_dataclass(function.__name__, fields, kw_only=True),
        prog=f"sojourn {function.__name__}",
        description=inspect.getdoc(function),
        args=words,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    arguments = vars(parsed)
    for name, option, _ in options:
        if isinstance(given := arguments[name], list):  # otherwise a flag, or a default
            arguments[name] = _parse_value(option.metavar, given)
    return arguments


def _options(function: Callable[..., Any]) -> Iterator[tuple[str, Option, Any]]:
    """Each argument's name, option and default. `**keywords` expands to its TypedDict's keys."""
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for key, annotation in get_args(parameter.annotation)[0].__annotations__.items():
                option = annotation.__metadata__[0]
                yield key, option, getattr(EnvConfig, key, None if option.metavar else False)
        elif hasattr(parameter.annotation, "__metadata__"):  # the others are for Python only
            default = MISSING if parameter.default is parameter.empty else parameter.default
            yield name, parameter.annotation.__metadata__[0], default


def _tyro_type(option: Option, default: Any) -> Any:
    """A type that tyro fills with a bool for a flag, and otherwise with the words as typed."""
    import tyro

    hint = "(required)" if default is MISSING else None  # None lets tyro show the default
    if default is None or default is False:
        hint = ""
    arg = tyro.conf.arg(help=option.help, metavar=option.metavar or None, help_behavior_hint=hint)
    if not option.metavar:
        return Annotated[bool, arg]
    words = tyro.constructors.PrimitiveConstructorSpec(
        nargs="*" if option.metavar in _MULTI_WORD_PARSERS else 1,
        metavar=option.metavar,
        instance_from_str=list,
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )
    annotation = Annotated[object, words, arg]
    return tyro.conf.Positional[annotation] if option.positional else annotation


def _parse_value(metavar: str, words: list[str]) -> Any:
    if metavar in _MULTI_WORD_PARSERS:
        return _MULTI_WORD_PARSERS[metavar](words)
    return parse_literal(words[0]) if metavar in ("N", "S", "G", "COLOUR") else words[0]


def parse_literal(text: str) -> Any:
    """A Python or JSON literal. Other text is passed on, for the function to refuse by name."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return {"true": True, "false": False, "null": None}.get(text, text)


def parse_pairs(words: list[str]) -> dict[str, Any]:
    """`a=1 b=x`, `a=1,b=x` or a JSON object."""
    found: dict[str, Any] = {}
    for word in words:
        if word.lstrip().startswith("{"):
            try:
                found |= json.loads(word)
            except ValueError as error:
                raise InputError(f"{word!r} is not a JSON object: {error}.") from None
            continue
        for pair in re.split(r",\s*(?=[A-Za-z_][\w.]*=)", word):  # only at a comma before KEY=
            key, equals, value = pair.partition("=")
            if not (key and equals):
                raise InputError(f"Expected KEY=VALUE or a JSON object, but got {pair!r}.")
            found[key] = parse_literal(value)
    return found


def _one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else values


_MULTI_WORD_PARSERS: dict[str, Callable[[list[str]], Any]] = {
    **dict.fromkeys(("NAMES", "DATA...", "RUN..."), lambda words: words or None),
    "POLICY...": _one_or_all,
    "KEY=VALUE": parse_pairs,
    # `LOW HIGH`, where each may be a list with commas, or `LOW,HIGH`.
    "LOW HIGH": lambda words: _one_or_all(tuple(map(parse_literal, words))),
    "[N]": lambda words: parse_literal(" ".join(words)) if words else True,
}
"""By metavar. An option with any other metavar takes exactly one word."""
