"""Lets `inspect.signature` and `help` see the parameters of the extension's functions."""

import ast
import re
from inspect import Parameter, Signature
from typing import Any


def signature_of(function: Any, *, is_bound: bool = False) -> Signature | None:
    """The signature that nanobind has written down, or None if there are several."""
    (text, _, defaults), *overloads = function.__nb_signature__
    if overloads:
        return None
    # A default is a backslash and its position among the defaults.
    definition = ast.parse(re.sub(r"\\=?(\d+)", r"_\1", text) + ": ...").body[0]
    assert isinstance(definition, ast.FunctionDef)
    listed = definition.args

    def parameter(argument: ast.arg, kind: Any, given: ast.expr | None = None) -> Parameter:
        if isinstance(given, ast.Name):
            default = defaults[int(given.id[1:])]
        else:
            default = ast.literal_eval(given) if given else Parameter.empty
        annotation = ast.unparse(argument.annotation) if argument.annotation else Parameter.empty
        return Parameter(argument.arg, kind, default=default, annotation=annotation)

    leading: list[tuple[ast.arg, Any]] = [
        (a, Parameter.POSITIONAL_ONLY) for a in listed.posonlyargs
    ]
    leading += [(a, Parameter.POSITIONAL_OR_KEYWORD) for a in listed.args]
    givens = [None] * (len(leading) - len(listed.defaults)) + listed.defaults
    parameters = [parameter(*named, given) for named, given in zip(leading, givens, strict=True)]
    if listed.vararg:
        parameters.append(parameter(listed.vararg, Parameter.VAR_POSITIONAL))
    for argument, given in zip(listed.kwonlyargs, listed.kw_defaults, strict=True):
        parameters.append(parameter(argument, Parameter.KEYWORD_ONLY, given))
    if listed.kwarg:
        parameters.append(parameter(listed.kwarg, Parameter.VAR_KEYWORD))
    return Signature(parameters[is_bound:])
