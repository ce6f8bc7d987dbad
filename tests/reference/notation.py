"""Notation shared by the references.

The n valid pixels are laid out in a row, so masked pixels cannot join any sum. Arrays are indexed by
class k, channel f, pixel i and window position j, in that order: x is (f, i), v is (k, f), u is (k, i).
"""

import itertools
from functools import cached_property, wraps

import numpy as np
from scipy import ndimage

FLOOR = 1e-12

OBJECTIVES = []
"""The objective after each membership update of the last reference that ran."""


class Grid:
    """Where the valid pixels lie, and the window (a square or cube of odd side) around each."""

    def __init__(self, valid, window=None):
        self.valid = valid
        self.window = window

    def from_image(self, image):
        """(..., *spatial) -> (..., i)."""
        return np.asarray(image, dtype=np.float64)[..., self.valid]

    def to_image(self, values):
        """(..., i) -> (..., *spatial), zero where masked."""
        image = np.zeros(values.shape[:-1] + self.valid.shape)
        image[..., self.valid] = values
        return image

    @cached_property
    def offsets(self):
        """(j, axis): each window position relative to the centre."""
        reach = self.window // 2
        return np.array(list(itertools.product(range(-reach, reach + 1), repeat=self.valid.ndim)))

    @cached_property
    def _pixel_at(self):
        """(i, j): the pixel at each window position, -1 if masked. Borders mirror and repeat the edge."""
        reach = self.window // 2
        numbers = np.full(self.valid.shape, -1)
        numbers[self.valid] = np.arange(self.valid.sum())
        padded = np.pad(numbers, reach, mode="symmetric")
        positions = np.argwhere(self.valid)[:, None] + reach + self.offsets
        return padded[tuple(np.moveaxis(positions, -1, 0))]

    @cached_property
    def members(self):
        """(i, j): the valid positions of the window, centre included."""
        return self._pixel_at >= 0

    @cached_property
    def neighbours(self):
        """(i, j): the valid positions of the window, centre excluded."""
        return self.members & self.offsets.any(axis=1)

    @cached_property
    def isolated(self):
        """(i,): pixels with no valid neighbour."""
        return ~self.neighbours.any(axis=1)

    def around(self, values):
        """(..., i) -> (..., i, j). Masked positions hold 0: select with `members` or `neighbours`."""
        return np.where(self.members, values[..., self._pixel_at], 0.0)

    def box(self, values):
        return mean_over(self.around(values), self.members)

    def median(self, values):
        return np.nanmedian(np.where(self.members, self.around(values), np.nan), axis=-1)

    def neighbour_mean(self, values):
        return np.where(self.isolated, values, mean_over(self.around(values), self.neighbours))

    def differences(self, x):
        """(i, j): |x_j - x_i|^2."""
        return squared_norm(self.around(x) - x[..., None])

    def blur(self, x, sigma, radius=None):
        """(f, i) -> (f, *spatial): a Gaussian blur of the valid pixels, which also reaches masked ones."""

        def gaussian(image):
            return ndimage.gaussian_filter(image, sigma, mode="reflect", truncate=4.0, radius=radius)

        coverage = gaussian(self.valid.astype(np.float64))
        return np.array([divide(gaussian(channel), coverage) for channel in self.to_image(x)])


def on_images(method):
    """Give `method(x, grid, v, m, iterations, **params)`, written on pixel rows, the common interface."""

    @wraps(method)
    def reference(x, valid, centers, *, m, window, iterations, **params):
        OBJECTIVES.clear()
        grid = Grid(valid, window)
        v, u = method(grid.from_image(x), grid, np.array(centers, dtype=np.float64), m, iterations, **params)
        return v, grid.to_image(u)

    return reference


def divide(numerator, denominator, otherwise=0.0):
    """The quotient, or `otherwise` where the denominator is 0."""
    return np.where(denominator == 0, otherwise, numerator / np.where(denominator == 0, 1.0, denominator))


def squared_norm(vectors):
    """Over the leading (channel) axis."""
    return (vectors**2).sum(axis=0)


def mean_over(windows, chosen):
    """The mean of each window's chosen positions; 0 where there are none."""
    return divide((windows * chosen).sum(axis=-1), chosen.sum(axis=-1))


def falling_weights(a, chosen):
    """exp(-a_ij), normalised over the chosen positions; subtracting the minimum only prevents underflow."""
    a = np.where(chosen, a, np.inf)
    weights = np.exp(-(a - a.min(axis=-1, keepdims=True)))
    return weights / weights.sum(axis=-1, keepdims=True)


def distances(x, v):
    """(k, i): |x_i - v_k|^2."""
    return np.array([squared_norm(x - centre[:, None]) for centre in v])


def kernel(x, v, h):
    """(k, i): the Gaussian kernel, with the bandwidth h in squared intensity units."""
    return np.exp(-distances(x, v) / h)


def bandwidth(x):
    """The sample standard deviation of |x_i - mean|^2, guarded for two equal noiseless classes."""
    e = squared_norm(x - x.mean(axis=1, keepdims=True))
    h = np.sqrt(((e - e.mean()) ** 2).sum() / max(e.size - 1, 1))
    return max(h, 0.1 * e.mean(), FLOOR)


def shares(dissimilarity, m):
    """u_ki proportional to D_ki^(-1/(m-1))."""
    floored = np.maximum(dissimilarity, FLOOR)
    powers = (floored / floored.min(axis=0)) ** (-1 / (m - 1))
    return powers / powers.sum(axis=0)


def memberships(dissimilarity, m, objective=None):
    """An iteration's membership update. `objective(u)` gives the terms of J, by default u_ki^m D_ki."""
    u = shares(dissimilarity, m)
    OBJECTIVES.append(np.sum(objective(u) if objective else u**m * dissimilarity))
    return u


def weighted_means(v, *terms):
    """v_k = sum a_ki y_i / sum a_ki, summed over every term (a, y). A class of no weight keeps its v_k."""
    numerator = sum(np.einsum("ki,fi->kf", a, y) for a, y in terms)
    denominator = sum(a.sum(axis=1, keepdims=True) for a, _ in terms)
    return divide(numerator, denominator, otherwise=v)


def median_memberships(u, grid):
    """Median-filter each class and renormalise; a pixel whose medians are all 0 keeps its memberships."""
    medians = grid.median(u)
    medians *= medians.sum(axis=0) > 1e-15  # near m = 1, where float64 still holds what is 0 for any purpose
    return divide(medians, medians.sum(axis=0), otherwise=u)


def alternate(update_u, update_v, v, iterations):
    """Run u = update_u(v), v = update_v(u, v); return the last centres with their memberships."""
    for _ in range(iterations):
        v = update_v(update_u(v), v)
    return v, update_u(v)


def cluster(y, v, m, iterations, weights=1.0):
    """Plain fuzzy c-means on the samples y."""
    return alternate(
        lambda v: memberships(distances(y, v), m, lambda u: weights * u**m * distances(y, v)),
        lambda u, v: weighted_means(v, (weights * u**m, y)),
        v,
        iterations,
    )
