"""The problems of `tuning`'s rows on conditions, fronts and rungs. Needs scikit-learn.

No setting of the tuner was chosen on these. Every result is a cost, so lower is better.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

from contrib.benchmarks.simulated import np


class Problem(NamedTuple):
    space: dict
    function: Callable
    """Takes a point, and gives a cost, a pair of costs, or an iterator of one cost an epoch."""
    noise: float = 0
    reference: tuple = ()
    """The corner from which a hypervolume is measured."""


def between(low, high, **more):
    return {"min": low, "max": high, **more}


def store(engine, cache, style=None, fanout=None, bloom=None, page=None, fill=None, load=None):
    """An invented storage engine's time, with settings that only some engines have."""
    misfit = 0.03 * np.log(cache / 900) ** 2
    if engine == "hash":
        return 1.35 + misfit + 2 * (load - 0.6) ** 2
    if engine == "btree":
        return 1.15 + misfit + 0.1 * np.log(page / 16) ** 2 + (fill - 0.85) ** 2
    misfit += 0.006 * (bloom - 11) ** 2
    return 1.25 + misfit if style == "tiered" else 1 + misfit + 0.3 * np.log(fanout / 9) ** 2


@functools.cache
def digits():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, train_size=400, random_state=0)


def support_vectors(**settings):
    from sklearn.svm import SVC

    train, test, train_labels, test_labels = digits()
    return 1 - SVC(max_iter=20_000, **settings).fit(train, train_labels).score(test, test_labels)


def beam(height, width, web, flange):
    """The cross-section of a steel I-beam, and how far it bends under a load."""
    inner = height - 2 * flange
    inertia = web * inner**3 + 2 * width * flange * (4 * flange**2 + 3 * height * inner)
    return 2 * width * flange + web * inner, 60_000 / inertia


def forest(**settings):
    from sklearn.ensemble import ExtraTreesClassifier

    train, test, train_labels, test_labels = digits()
    model = ExtraTreesClassifier(random_state=0, **settings).fit(train, train_labels)
    nodes = sum(tree.tree_.node_count for tree in model.estimators_)
    return 1 - model.score(test, test_labels), np.log10(nodes)


def descent(rate, momentum, decay, batch):
    """An invented learning curve, on which the settings that start best do not end best."""
    step = np.log10(rate / (1 - momentum))
    floor = 0.1 + 0.04 * (step + 1.3) ** 2 + 0.01 * np.log10(decay / 1e-4) ** 2
    floor += 0.01 * np.log(batch / 64) ** 2 + 0.1 * (momentum - 0.8) ** 2
    for epoch in range(1, 1000):
        yield floor + 0.5 / (1 + epoch * 10 ** (0.5 * min(step + 1.3, 0.5)))


def network(width, **settings):
    from sklearn.neural_network import MLPClassifier

    train, test, train_labels, test_labels = digits()
    model = MLPClassifier((width,), random_state=0, **settings)
    while True:
        model.partial_fit(train, train_labels, classes=range(10))
        yield 1 - model.score(test, test_labels)


warnings.filterwarnings("ignore", module="sklearn")
CONDITIONAL = {
    "storage engine": Problem(
        {
            "engine": ["hash", "btree", "lsm"],
            "cache": between(8, 8192, log=True),
            "style": {"values": ["tiered", "levelled"], "when": {"engine": "lsm"}},
            "fanout": between(2, 64, log=True, when={"style": "levelled"}),
            "bloom": between(0, 20, when={"engine": "lsm"}),
            "page": between(1, 256, log=True, when={"engine": "btree"}),
            "fill": between(0.3, 1.0, when={"engine": "btree"}),
            "load": between(0.1, 1.0, when={"engine": "hash"}),
        },
        store,
        noise=0.02,
    ),
    "scikit-learn SVC": Problem(
        {
            "kernel": ["linear", "rbf", "poly", "sigmoid"],
            "C": between(1e-3, 1e3, log=True),
            "gamma": between(1e-4, 10.0, log=True, when={"kernel": ["rbf", "poly", "sigmoid"]}),
            "degree": between(2, 5, when={"kernel": "poly"}),
            "coef0": between(-1.0, 1.0, when={"kernel": ["poly", "sigmoid"]}),
        },
        support_vectors,
    ),
}
TWO_OBJECTIVES = {
    "I-beam": Problem(
        {
            "height": between(10.0, 80.0),
            "width": between(10.0, 50.0),
            "web": between(0.9, 5.0),
            "flange": between(0.9, 5.0),
        },
        beam,
        noise=0.01,
        reference=(500, 0.1),
    ),
    "scikit-learn ExtraTrees": Problem(
        {
            "n_estimators": between(1, 24, log=True),
            "max_leaf_nodes": between(4, 256, log=True),
            "max_features": between(0.02, 1.0),
            "min_samples_leaf": between(1, 32, log=True),
            "criterion": ["gini", "entropy"],
        },
        forest,
        reference=(0.5, 4),
    ),
}
RUNGS = {
    "learning curve": Problem(
        {
            "rate": between(1e-5, 1.0, log=True),
            "momentum": between(0.0, 0.99),
            "decay": between(1e-7, 0.1, log=True),
            "batch": between(8, 1024, log=True),
        },
        descent,
        noise=0.02,
    ),
    "scikit-learn MLP": Problem(
        {
            "width": between(8, 128, log=True),
            "learning_rate_init": between(1e-5, 1.0, log=True),
            "alpha": between(1e-6, 10.0, log=True),
            "batch_size": between(32, 400, log=True),
        },
        network,
    ),
}
