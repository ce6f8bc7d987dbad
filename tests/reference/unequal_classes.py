"""Weighted patches, and the methods for classes of unequal size."""

import numpy as np

from tests.reference.notation import (
    FLOOR,
    alternate,
    distances,
    divide,
    falling_weights,
    median_memberships,
    memberships,
    on_images,
    shares,
    squared_norm,
    weighted_means,
)


def patch_weights(patches, members):
    """(i, j): low for an entry that differs much from the rest of its patch."""
    spread = np.stack(
        [(members * squared_norm(patches - patches[..., [j]])).sum(axis=-1) for j in range(members.shape[1])],
        axis=-1,
    )
    others = np.maximum(members.sum(axis=-1, keepdims=True) - 1, 1)
    return falling_weights(np.sqrt(spread / others), members)


def cluster_patches(x, grid, v, m, iterations, memberships_from):
    """Centres are whole patches (k, f, j), flat at first; their means are returned."""
    patches = grid.around(x)
    w = patch_weights(patches, grid.members)

    def update_u(v):
        delta = np.array([(w * squared_norm(patches - centre[:, None])).sum(axis=-1) for centre in v])
        return memberships_from(delta)

    def update_v(u, v):
        numerator = np.einsum("ki,ij,fij->kfj", u**m, w, patches)
        denominator = np.einsum("ki,ij->kj", u**m, w)
        return divide(numerator, denominator[:, None], otherwise=v)

    v, u = alternate(update_u, update_v, np.repeat(v[..., None], w.shape[1], axis=-1), iterations)
    return v.mean(axis=-1), u


@on_images
def wipfcm(x, grid, v, m, iterations):
    """Ji et al. 2012."""
    return cluster_patches(x, grid, v, m, iterations, lambda delta: memberships(delta, m))


@on_images
def icdfcm(x, grid, v, m, iterations, b=0.6):
    """doi:10.13245/j.hust.220308. b = 0 is plain wipfcm, without the final smoothing."""
    if b == 0:
        return cluster_patches(x, grid, v, m, iterations, lambda delta: memberships(delta, m))

    def memberships_from(delta):
        plain = shares(delta, m)
        chi = (np.exp(1 - plain**b) - 1).sum(axis=1, keepdims=True)
        f = np.maximum(m * chi - b * plain**b * np.exp(1 - plain**b), FLOOR)
        return memberships(f * delta, m, lambda u: chi * u**m * delta)

    v, u = cluster_patches(x, grid, v, m, iterations, memberships_from)
    return v, median_memberships(u, grid)


def by_label_counts(x, v, m, iterations):
    """Noordam, van den Broek and Buydens 2002."""

    def weights(u):
        labels = u.argmax(axis=0)
        share = np.bincount(labels, minlength=len(v)) / labels.size
        rho = divide(1 - share[labels], (1 - share).max())
        return (rho * u) ** m

    return alternate(
        lambda v: memberships(distances(x, v), m, lambda u: weights(u) * distances(x, v)),
        lambda u, v: weighted_means(v, (weights(u), x)),
        v,
        iterations,
    )


def by_membership_sums(x, v, m, iterations):
    """After Liu, Hou and Liu 2015."""

    def update_u(v):
        d = distances(x, v)
        size = shares(d, m).sum(axis=1, keepdims=True)
        return memberships(d / size, m)

    return alternate(update_u, lambda u, v: weighted_means(v, (u**m, x)), v, iterations)


@on_images
def csifcm(x, grid, v, m, iterations, variant="noordam"):
    return {"noordam": by_label_counts, "sums": by_membership_sums}[variant](x, v, m, iterations)
