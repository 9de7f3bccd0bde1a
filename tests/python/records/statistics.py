"""Statistics and distances."""

import numpy as np
import scipy.spatial.distance
import scipy.stats

import plait as pl
from records.arrays import CUBE, quietly, reduction
from support import ALL, FLOATS, ORDERED
from support.harness import Case, Record, T, always, inexact

INTERPOLATING = [
    "linear",
    "midpoint",
    "averaged_inverted_cdf",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]
PICKING = ["lower", "higher", "nearest", "inverted_cdf", "closest_observation"]
FRACTIONS = [0, 0.1, 0.25, 0.3, 0.5, 0.625, 0.99, 1]
METRICS = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "minkowski",
    "cosine",
    "correlation",
    "hamming",
    "jaccard",
]
WEIGHTS = np.array([0.5, 2, 0, 1, 3, 1, 0.25])
EDGES = np.array([-2, -1, -0.5, 1, 2], dtype=np.float32)


def median(x, axis=None, keepdims=False):
    return np.median(x, axis, keepdims=keepdims) if x.size else x.mean(axis, keepdims=keepdims)


def of_floats(function):
    return quietly(lambda x, *args, **kwargs: function(x * 1.0, *args, **kwargs))


def mode(x, axis=0, **options):
    return scipy.stats.mode(x * 1, axis, **options)[:2]


def moment(name, *more_cases):
    cases = [
        Case(T(67)),
        Case(T(3, 19), axis=1, keepdims=True),
        Case(T(19, 2), bias=False),
        Case(CUBE, axis=(0, 2)),
        Case(CUBE, axis=None),
        Case(T(), axis=None),
        Case(T(0, 2)),
        Case(T(9, 0)),
        *more_cases,
    ]
    return Record(name, of_floats(getattr(scipy.stats, name)), cases, ORDERED, inexact, 8, 67)


def cdist(x1, x2, *args, **kwargs):
    if x1.ndim > 2:
        return np.stack([cdist(x, x2, *args, **kwargs) for x in x1])
    return scipy.spatial.distance.cdist(x1, x2, *args, **kwargs)


def distances(metric):
    more = {"p": 3} if metric == "minkowski" else {}
    cases = [
        Case(T(3, 19), T(4, 19), metric, **more),
        Case(T(2, 2, 7), T(3, 7), metric, w=WEIGHTS, **more),
        Case(T(0, 7), T(2, 7), metric, **more),
    ]
    if metric == "minkowski":
        cases += [Case(T(2, 7), T(3, 7), metric, p=p) for p in [0.5, 1, 2, np.inf]]
    return Record(f"spatial.cdist {metric}", cdist, cases, ORDERED, inexact, 4, 19)


def there_and_back(library):
    def call(x):
        matrix = library.squareform(x)
        return matrix, library.squareform(matrix, checks=False)

    return call


def histogram(x, *args, **kwargs):
    return np.histogram(x * 1.0, *args, **kwargs)


def edge_type(dtype):
    return dtype if dtype == pl.float64 else pl.float32


RECORDS = [
    reduction("median", of_floats(median), ORDERED, result=inexact, ulps=1, terms=2),
    Record(
        "quantile",
        of_floats(np.quantile),
        [
            Case(T(67), 0.3),
            Case(CUBE, [0.2, 0.9], axis=(2, 0), keepdims=True),
            Case(CUBE, np.array([[0.1], [0.7]]), axis=1),
            Case(T(), 1),
            Case(T(0, 3), 0.5, axis=1),
            Case(T(3), []),
            *(Case(T(2, 12), FRACTIONS, axis=1, method=method) for method in INTERPOLATING),
        ],
        ORDERED,
        inexact,
        ulps=2,
        terms=2,
    ),
    Record(
        "quantile picking",
        of_floats(np.quantile),
        [Case(T(n), FRACTIONS, method=method) for method in PICKING for n in (1, 5, 12)],
        ORDERED,
    ),
    Record(
        "percentile",
        of_floats(np.percentile),
        [Case(T(67), 30), Case(CUBE, np.array([0, 45, 100]), axis=0), Case(T(), [5.5])],
        ORDERED,
        inexact,
        ulps=2,
        terms=2,
    ),
    Record(
        "mode",
        quietly(mode),
        [
            Case(T(67)),
            Case(CUBE, axis=-1, keepdims=True),
            Case(CUBE, axis=(0, 1)),
            Case(CUBE, axis=None),
            Case(T(), axis=None),
            Case(T(3, 0)),
        ],
        ORDERED,
        lambda dtype: [dtype, pl.int64],
    ),
    moment("skew"),
    moment("kurtosis", Case(T(19), fisher=False, bias=False)),
    Record(
        "cov",
        quietly(np.cov),
        [
            Case(T(3, 19)),
            Case(T(19)),
            Case(T(7, 2), T(7), rowvar=False, bias=True),
            Case(T(2, 7), ddof=3, aweights=WEIGHTS),
            Case(T(2, 7), fweights=np.arange(7)),
            Case(T(2, 7), fweights=np.arange(7), aweights=WEIGHTS),
            Case(T(0, 3)),
            Case(T(0)),
            Case(T()),
        ],
        ALL,
        inexact,
        ulps=2,
        terms=19,
    ),
    Record(
        "corrcoef",
        quietly(np.corrcoef),
        [Case(T(3, 19)), Case(T(19), T(19)), Case(T(19, 2), rowvar=False), Case(T(9)), Case(T())],
        ALL,
        inexact,
        ulps=2,
        terms=19,
    ),
    Record(
        "histogram",
        histogram,
        # With an odd count, equal elements do not lie on an edge that depends on rounding.
        [Case(T(67), 7), Case(CUBE, 4, (-2, 2)), Case(T(), 3), Case(T(0))],
        ORDERED,
        lambda dtype: [pl.int64, edge_type(dtype)],
        ulps=1,
        terms=2,
    ),
    Record(
        "histogram edges",
        histogram,
        [Case(CUBE, EDGES), Case(T(0), EDGES), Case(T(3), EDGES[:1])],
        ORDERED,
        always([pl.int64, pl.float32]),
    ),
    Record(
        "histogram weights",
        histogram,
        [
            Case(CUBE, 4, (-2, 2), weights=CUBE),
            Case(T(67), 4, density=True, weights=T(67, low=0.5)),
        ],
        FLOATS,
        lambda dtype: [dtype, edge_type(dtype)],
        ulps=2,
        terms=16,
    ),
    *(distances(metric) for metric in METRICS),
    Record(
        "spatial.pdist",
        scipy.spatial.distance.pdist,
        [
            Case(T(6, 3)),
            Case(T(4, 19), "cosine"),
            Case(T(3, 7), "minkowski", p=1.5, w=WEIGHTS),
            Case(T(4, 3), "chebyshev"),
            Case(T(1, 3)),
            Case(T(0, 3)),
            Case(T(3, 0)),
        ],
        ORDERED,
        inexact,
        ulps=4,
        terms=19,
    ),
    Record(
        "spatial.squareform",
        there_and_back(scipy.spatial.distance),
        [Case(T(10)), Case(T(1)), Case(T(0))],
        call=there_and_back(pl.spatial),
    ),
]
