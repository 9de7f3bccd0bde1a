"""The containers that transforms take apart."""

import dataclasses
from typing import NamedTuple

import pytest

import plait as pl


class Body:
    def __init__(self, position, mass, name="body"):
        self.position, self.mass, self.name = position, mass, name


class Planet(Body):
    pass


pl.register_tree(
    Body,
    lambda body: ((body.position, body.mass), (type(body), body.name)),
    lambda data, children: data[0](*children, data[1]),
)


class Pair(NamedTuple):
    position: pl.Tensor
    mass: pl.Tensor


@dataclasses.dataclass
class Fields:
    position: pl.Tensor
    mass: pl.Tensor


def moment(body):
    return (body.position * body.mass).sum()


@pytest.mark.parametrize("kind", [Body, Planet, Pair, Fields])
def test_derivatives_are_nested_as_their_arguments(kind, tensor):
    body = kind(tensor([1.0, 2.0]), tensor(3.0))
    gradient = pl.grad(moment)(body)
    assert type(gradient) is kind
    assert (gradient.position.tolist(), gradient.mass.item()) == ([3, 3], 3)
    assert pl.jvp(moment, [body], [gradient])[1].item() == 27


def test_static_data_is_kept_and_is_part_of_a_signature(tensor):
    traced = []

    @pl.compile
    def move(body):
        traced.append(body.name)
        return Body(body.position + len(body.name), body.mass, body.name)

    for name in ("io", "io", "titan"):
        moved = move(Body(tensor(1.0), tensor(2.0), name))
        assert (moved.position.item(), moved.name) == (1 + len(name), name)
    assert traced == ["io", "titan"]


def test_a_compiled_function_stores_into_a_registered_argument(tensor):
    @pl.compile
    def move(body):
        body.position = body.position + body.mass["step"]

    body = Body(tensor(1.0), {"step": tensor(2.0)})
    for expected in (3, 5, 7):
        move(body)
        assert body.position.item() == expected


def test_bad_registrations_are_errors():
    for error, message, kind in [
        (ValueError, "Body is registered already", Body),
        (TypeError, "list already has its place", list),
        (TypeError, "Tensor already has its place", pl.Tensor),
        (TypeError, "takes a class", "Body"),
    ]:
        with pytest.raises(error, match=f"register_tree: {message}"):
            pl.register_tree(kind, print, print)
