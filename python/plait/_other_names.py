"""What Plait calls the functions that NumPy, PyTorch or JAX call otherwise."""

_NAMES = {
    "array tensor as_tensor from_numpy": "asarray",
    "ndarray Array": "Tensor",
    "concatenate cat": "concat",
    "cumsum": "cumulative_sum",
    "cumprod": "cumulative_prod",
    "power": "pow",
    "absolute": "abs",
    "mod": "remainder",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "clamp": "clip",
    "ravel": "flatten",
    "swapaxes": "transpose",
    "permute": "permute_dims",
    "unsqueeze": "expand_dims",
    "gather": "take_along_axis",
    "unique": "unique_values",
    "identity": "eye",
    "rand": "random.uniform",
    "randn": "random.normal",
    "randint": "random.integers",
    "manual_seed": "random.seed",
    "softmax": "nn.softmax",
    "sigmoid": "nn.sigmoid",
    "relu": "nn.relu",
    "save": "io.save",
    "load": "io.load",
    "jit": "compile",
    "jacfwd jacrev": "jacobian",
    "remat": "checkpoint",
    "custom_vjp custom_jvp": "custom_gradient",
}
OWN_NAMES = {other: own for others, own in _NAMES.items() for other in others.split()}


def refuse(name: str) -> None:
    """The package's `__getattr__`."""
    hint = f"; use plait.{OWN_NAMES[name]}" if name in OWN_NAMES else ""
    raise AttributeError(f"module 'plait' has no attribute {name!r}{hint}")
