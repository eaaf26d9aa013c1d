"""A Gaussian process, which predicts a function from a few noisy values."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

Array = NDArray[np.float64]

_JITTER = 1e-8


class Process:
    """A Gaussian process fitted to `values` at `points`, whose columns run from 0 to 1.

    In a `categorical` column, unequal values are all equally far apart. `far_away` is what
    to expect where there are no points; by default, the mean.
    """

    def __init__(
        self,
        points: Array,
        values: Array,
        categorical: NDArray[np.bool_],
        far_away: float | None = None,
    ) -> None:
        self._categorical = categorical
        self._offset = values.mean() if far_away is None else far_away
        self._scale = values.std() or 1.0
        self._points, self._values = points, (values - self._offset) / self._scale
        count = points.shape[1]
        # Normal priors on the logs of the length scales, the signal's and the noise's variance.
        self._expected = np.r_[np.full(count, np.log(0.25 * np.sqrt(count))), 0.0, -5.0]
        self._doubt = np.r_[np.full(count, 0.8), 1.0, 2.5]
        fitted = minimize(
            self._misfit,
            self._expected,
            args=(self._gaps(points, points),),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-4.0, 4.0)] * (count + 1) + [(-13.0, 1.0)],
            options={"maxiter": 40, "ftol": 1e-5},
        )
        self.lengths, (self._signal, self._noise) = np.exp(fitted.x[:-2]), np.exp(fitted.x[-2:])
        self._condition()

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the noise-free function."""
        cross = self._kernel(points, self._points)
        variance = self._signal - ((cross @ self._inverse) * cross).sum(axis=1)
        mean = self._offset + self._scale * (cross @ self._weights)
        return mean, self._scale * np.sqrt(np.maximum(variance, 1e-12))

    def suppose(self, points: Array, values: Array) -> None:
        """Take in more observations without fitting the kernel to them."""
        self._points = np.r_[self._points, points]
        self._values = np.r_[self._values, (values - self._offset) / self._scale]
        self._condition()

    def _condition(self) -> None:
        identity = np.eye(len(self._points))
        kernel = self._kernel(self._points, self._points) + (self._noise + _JITTER) * identity
        self._inverse = cho_solve(cho_factor(kernel, lower=True), identity)
        self._weights = self._inverse @ self._values

    def _gaps(self, first: Array, second: Array) -> Array:
        """Return squared distances along each parameter, for each pair of points."""
        gaps = (first[:, None, :] - second[None, :, :]) ** 2
        gaps[:, :, self._categorical] = 0.5 * (gaps[:, :, self._categorical] > 0)
        return gaps

    def _kernel(self, first: Array, second: Array) -> Array:
        distance = np.sqrt(5 * self._gaps(first, second) @ self.lengths**-2)
        return np.asarray(self._signal * _matern(distance))

    def _misfit(self, logs: Array, gaps: Array) -> tuple[float, Array]:
        """Return the negative log posterior of the kernel's settings, and its gradient."""
        sharpness, (signal, noise) = np.exp(-2 * logs[:-2]), np.exp(logs[-2:])
        distance, identity = np.sqrt(5 * gaps @ sharpness), np.eye(len(gaps))
        kernel = signal * _matern(distance)
        factor = cho_factor(kernel + (noise + _JITTER) * identity, lower=True)
        inverse = cho_solve(factor, identity)
        weights = inverse @ self._values
        pull = (inverse - np.outer(weights, weights)) / 2
        slope = signal * 5 / 3 * (1 + distance) * np.exp(-distance)
        by_length = np.tensordot(pull * slope, gaps, axes=2) * sharpness
        gradient = np.r_[by_length, (pull * kernel).sum(), noise * np.trace(pull)]
        surprise = (logs - self._expected) / self._doubt
        misfit = self._values @ weights / 2 + np.log(np.diag(factor[0])).sum()
        return float(misfit + surprise @ surprise / 2), gradient + surprise / self._doubt


def _matern(distance: Array) -> Array:
    return (1 + distance + distance**2 / 3) * np.exp(-distance)
