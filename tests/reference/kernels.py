"""Kernel fuzzy c-means, alone and with a second image (Chen and Zhang 2004)."""

from tests.reference.notation import alternate, bandwidth, kernel, memberships, on_images, weighted_means


def kernel_memberships(x, v, m, h):
    return memberships(1 - kernel(x, v, h), m)


def kernel_centres(x, u, v, m, h):
    return weighted_means(v, (u**m * kernel(x, v, h), x))


def kernel_cluster(x, v, m, iterations, h):
    return alternate(
        lambda v: kernel_memberships(x, v, m, h), lambda u, v: kernel_centres(x, u, v, m, h), v, iterations
    )


def paired_dissimilarity(x, y, v, h, alpha):
    return (1 - kernel(x, v, h)) + alpha * (1 - kernel(y, v, h))


def paired_centres(x, y, u, v, m, h, alpha):
    return weighted_means(v, (u**m * kernel(x, v, h), x), (u**m * alpha * kernel(y, v, h), y))


def with_second_image(x, y, v, m, iterations, alpha):
    h = bandwidth(x)
    return alternate(
        lambda v: memberships(paired_dissimilarity(x, y, v, h, alpha), m),
        lambda u, v: paired_centres(x, y, u, v, m, h, alpha),
        v,
        iterations,
    )


@on_images
def kfcm(x, grid, v, m, iterations):
    return kernel_cluster(x, v, m, iterations, bandwidth(x))


@on_images
def kfcm_s1(x, grid, v, m, iterations, alpha=3.8):
    return with_second_image(x, grid.box(x), v, m, iterations, alpha)


@on_images
def kfcm_s2(x, grid, v, m, iterations, alpha=3.8):
    return with_second_image(x, grid.median(x), v, m, iterations, alpha)


@on_images
def kgfcm_s1(x, grid, v, m, iterations, alpha=4.0, beta=0.9):
    """After Zhao, Jiao and Liu 2013."""
    y = grid.box(x)
    h = bandwidth(x)

    def update_u(v):
        a = beta * (1 - kernel(x, v, h)).min(axis=0)
        d = paired_dissimilarity(x, y, v, h, alpha)
        return memberships(d - a, m, lambda u: u**m * d + a * u * (1 - u ** (m - 1)))

    return alternate(update_u, lambda u, v: paired_centres(x, y, u, v, m, h, alpha), v, iterations)
