"""The methods that fit a smooth bias field together with the classes."""

import itertools

import numpy as np
from scipy.special import eval_legendre

from tests.reference.classical import fcm_s_memberships, neighbour_blend
from tests.reference.notation import divide, memberships, on_images, squared_norm, weighted_means


@on_images
def bcfcm(x, grid, v, m, iterations, alpha=0.85, blur=None):
    """Ahmed et al. 2002: the bias g is additive in the logarithm, and each channel has its own."""
    sigma = min(grid.valid.shape[-2:]) / 12 if blur is None else blur
    y, v = np.log1p(x), np.log1p(v)
    g = np.zeros_like(y)
    for _ in range(iterations):
        u = fcm_s_memberships(y - g, grid, v, m, alpha)
        v = weighted_means(v, (u**m, neighbour_blend(y - g, grid, alpha)))
        g = y - np.einsum("ki,kf->fi", u**m, v) / (u**m).sum(axis=0)
        g = grid.from_image(grid.blur(g, sigma))
        g = g - g.mean(axis=1, keepdims=True)
    return np.expm1(v), fcm_s_memberships(y - g, grid, v, m, alpha)


def legendre_basis(grid):
    """(term, i): the products of Legendre polynomials, one for each axis, of total degree 3 at most."""
    axes = [np.linspace(-1, 1, length) for length in grid.valid.shape]
    coordinates = grid.from_image(np.meshgrid(*axes, indexing="ij"))
    terms = [degrees for degrees in itertools.product(range(4), repeat=len(axes)) if sum(degrees) <= 3]
    return np.array([eval_legendre(np.c_[list(degrees)], coordinates).prod(axis=0) for degrees in terms])


@on_images
def mico(x, grid, v, m, iterations):
    """Li, Gore and Davatzikos 2014: x = b v, with one field b for all channels."""

    def update_u(v, b):
        return memberships(np.array([squared_norm(x - b * centre[:, None]) for centre in v]), m)

    basis = legendre_basis(grid)
    b = np.ones(x.shape[1])
    for _ in range(iterations):
        a = update_u(v, b) ** m
        v = divide(np.einsum("ki,i,fi->kf", a, b, x), (a * b**2).sum(axis=1, keepdims=True), otherwise=v)
        matrix = np.einsum("si,ti,i->st", basis, basis, np.einsum("ki,kf->i", a, v**2))
        target = np.einsum("si,i->s", basis, np.einsum("ki,kf,fi->i", a, v, x))
        b = np.linalg.lstsq(matrix, target)[0] @ basis
        b, v = b / b.mean(), v * b.mean()
    return v, update_u(v, b)
