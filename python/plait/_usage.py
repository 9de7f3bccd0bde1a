"""Which variables and attributes a function's code names, read from its bytecode."""

import dis
import enum
import functools
import itertools
import re
import types
from collections.abc import Iterator
from typing import NamedTuple


class Root(enum.Enum):
    """Where a path of attributes starts."""

    GLOBAL = enum.auto()
    CLOSURE = enum.auto()
    # The first parameter, as `self` is.
    RECEIVER = enum.auto()
    MODULE = enum.auto()
    # A local variable or an expression, whose value only running the code would tell.
    UNKNOWN = enum.auto()


class Use(enum.Enum):
    """What the code does with the end of a path."""

    READ = enum.auto()
    STORE = enum.auto()
    # These two only keep a tally, as `calls += 1` and `log.append(x)` do.
    COUNT = enum.auto()
    APPEND = enum.auto()


class Path(NamedTuple):
    """`self.block.training`: a variable and the attributes that follow it."""

    root: Root
    name: str
    attributes: tuple[str, ...]
    use: Use


# Among a path's attributes, this stands for any, as `getattr` with a computed name may read.
ANY = "*"
_REFLECTION = frozenset(
    {"vars", "__dict__", "asdict", "astuple", "attrgetter", "copy", "deepcopy", "replace"}
)

# Instructions are spelled one letter each, so that regular expressions find the idioms in every
# version of Python. An idiom that is missed counts as a read, which is always safe.
_LETTERS = [
    (re.compile(pattern), letter)
    for pattern, letter in [
        ("LOAD_(GLOBAL|NAME|DEREF|FAST.*)", "v"),
        ("(STORE|DELETE)_(GLOBAL|DEREF)", "V"),
        ("LOAD_(ATTR|METHOD|SUPER_ATTR)", "a"),
        ("(STORE|DELETE)_ATTR", "A"),
        ("LOAD_(CONST|SMALL_INT)", "c"),
        ("BINARY_SUBSCR", "i"),
        ("STORE_SUBSCR", "I"),
        ("IMPORT_NAME", "m"),
    ]
]
_SKIPPED = frozenset({"COPY", "SWAP", "PUSH_NULL", "EXTENDED_ARG", "NOP"})
_PATH = re.compile(
    r"(?P<count>v[cv]ic\+I|va*a[cv]ic\+I|vc\+V|va+c\+A)|(?P<plain>[vm]a*A?|a+A?|A|V)"
)


def _instructions(code: types.CodeType) -> Iterator[tuple[str, str, object]]:
    """Each one's letter, name and argument."""
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if name in _SKIPPED:
            continue
        if name == "BINARY_OP":
            yield {"+=": "+", "-=": "+", "[]": "i"}.get(instruction.argrepr, "."), name, argument
        elif "_FAST_" in name and isinstance(argument, tuple):  # Two instructions in one.
            yield "v" if name.startswith("LOAD") else ".", name, argument[0]
            yield "." if name.endswith("STORE_FAST") else "v", name, argument[1]
        else:
            letters = (letter for pattern, letter in _LETTERS if pattern.fullmatch(name))
            yield next(letters, "."), name, argument


def _paths_in(code: types.CodeType, roots: dict[str, Root]) -> Iterator[Path]:
    """`roots` has the variables of the outermost function that this code can see."""
    instructions = list(_instructions(code))
    letters = "".join(letter for letter, _, _ in instructions)
    for match in _PATH.finditer(letters):
        run = instructions[match.start() : match.end()]
        first, opname, name = run[0]
        if first in "aA":
            root, name = Root.UNKNOWN, ""
        elif first == "m":
            root = Root.MODULE
        else:
            is_global = opname.endswith(("GLOBAL", "NAME"))
            root = Root.GLOBAL if is_global else roots.get(str(name), Root.UNKNOWN)
        attributes = tuple(str(argument) for letter, _, argument in run if letter == "a")
        use = Use.STORE if run[-1][0] in "AV" else Use.READ
        if match["count"]:
            use = Use.COUNT
            if run[-1][0] == "I" and run[-5][0] == "v":  # The key is read.
                key = str(run[-5][2])
                is_global = run[-5][1].endswith(("GLOBAL", "NAME"))
                yield Path(
                    Root.GLOBAL if is_global else roots.get(key, Root.UNKNOWN), key, (), Use.READ
                )
        elif run[-1][0] == "A":
            attributes += (str(run[-1][2]),)
        elif attributes and attributes[-1] in ("append", "extend", "add"):
            use = Use.APPEND
        yield Path(root, str(name), attributes, use)
        yield from _reflective_paths(root, str(name), attributes, instructions[match.end() :][:8])

    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _paths_in(inner, {x: roots[x] for x in inner.co_freevars if x in roots})


def _reflective_paths(
    root: Root, name: str, attributes: tuple[str, ...], following: list[tuple[str, str, object]]
) -> Iterator[Path]:
    """What a call such as `getattr(x, "scale")` or `vars(x)` may read."""
    if root is Root.GLOBAL and name in ("getattr", "hasattr", "setattr"):
        rest = itertools.dropwhile(lambda instruction: instruction[0] == "a", following[1:])
        letter, _, argument = next(rest, (".", "", None))
        is_named = letter == "c" and isinstance(argument, str) and argument.isidentifier()
        is_whole = next(rest, (".", "", None))[1].startswith(("CALL", "LOAD_CONST"))
        yield Path(Root.UNKNOWN, "", (str(argument) if is_named and is_whole else ANY,), Use.READ)
    elif "__dict__" in attributes or (
        root is Root.GLOBAL and name in ("copy", "dataclasses", "operator", *_REFLECTION)
    ):
        yield Path(Root.UNKNOWN, "", (ANY,), Use.READ)


@functools.lru_cache(4096)
def paths_of(code: types.CodeType) -> tuple[Path, ...]:
    """The paths in a function, those in its lambdas and inner functions included."""
    roots = dict.fromkeys(code.co_freevars, Root.CLOSURE)
    if code.co_argcount > 0:
        first = code.co_varnames[0]
        stores = (x for x in dis.get_instructions(code) if x.opname.startswith("STORE_"))
        if not any(
            first in (x.argval if isinstance(x.argval, tuple) else (x.argval,)) for x in stores
        ):
            roots[first] = Root.RECEIVER
    paths = list(dict.fromkeys(_paths_in(code, roots)))
    # Without a receiver of its own, or through `super`, any use of the first argument is unknown.
    if Root.RECEIVER not in roots.values() or "super" in code.co_names:
        paths.append(Path(Root.RECEIVER, "", (), Use.READ))
    return tuple(paths)


@functools.lru_cache(4096)
def asks_type(code: types.CodeType) -> bool:
    """Whether the code, or an inner function's, may call `type` on anything but `self`."""
    pairs = itertools.pairwise(_instructions(code)) if "type" in code.co_names else ()
    return any(
        (letter, name) == ("v", "type") and following != "self"
        for (letter, _, name), (_, _, following) in pairs
    ) or any(asks_type(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
