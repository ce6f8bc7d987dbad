"""The labelling of `adaptive`, as docs/adaptive.md states it, from a model's stored statistics."""

import numpy as np

from tests.reference.notation import Grid


def at(x, limit):
    return abs(x - limit) < 0.01


def cleaned(x, grid, near, noise):
    far = 3 * noise["sigma"] + 25.5
    if noise["takes_medians"]:
        for _ in range(3):
            median = grid.median(x)
            strays = (abs(x - median) > far) & (noise["strays"] > 0.001)
            x = np.where(at(x, noise["low"]) | at(x, noise["high"]) | strays, median, x)
        return x
    least = np.where(near, grid.around(x), np.inf).min(-1)
    most = np.where(near, grid.around(x), -np.inf).max(-1)
    is_lone = ((x > most + far) | (x < least - far)) & near.any(-1)
    return np.where(is_lone, np.minimum(np.maximum(x, least), most), x)


def smoothed(x, valid, width, spacing):
    grid, passes = Grid(valid, 5), int(np.ceil(width**2 / 1.5))
    for _ in range(passes):
        weights = grid.members.astype(float)
        for steps, size in zip(grid.offsets.T, spacing, strict=True):
            side = (width / size) ** 2 / passes / 4
            weights *= np.convolve([side, 1 - 2 * side, side], [side, 1 - 2 * side, side])[steps + 2]
        x = (grid.around(x) * weights).sum(-1) / weights.sum(-1)
    return x


def squared_distances(x, means):
    return ((x[None] - np.asarray(means)[..., None]) ** 2).sum(1)


def normalised(scores):
    odds = np.exp(scores - scores.max(0))
    return odds / odds.sum(0)


def log_likelihoods(x, mixture):
    peaks, sharpness, low, high = (
        np.c_[mixture[name]] for name in ("peaks", "sharpness", "at_low", "at_high")
    )
    bells = peaks - sharpness * squared_distances(x, mixture["means"])
    inside = np.maximum(bells, mixture["floor"] + 0.01 * np.maximum(bells, -300))
    return np.where(at(x[0], mixture["low"]), low, np.where(at(x[0], mixture["high"]), high, inside))


def memberships(image, valid, spacing, statistics):
    """(class, *spatial), for a (channel, *spatial) image in working units."""
    start, prior, sweeps = statistics["start"], statistics["prior"], statistics["sweeps"]
    grid, spacing = Grid(valid, 3), np.divide(spacing, min(spacing))
    is_direction = np.isin(abs(grid.offsets).sum(1), (1, 2))
    near = grid.members & is_direction
    x = grid.from_image(image)
    z = cleaned(x, grid, near, statistics["noise"])
    metric, variances, correlation = (
        np.array(start["metric"]),
        np.c_[start["variances"]],
        start["correlation"],
    )

    y = metric @ smoothed(z, valid, start["width"], spacing)
    bells = -squared_distances(y, start["seeds"] @ metric.T) / (2 * variances) - len(y) / 2 * np.log(
        variances
    )
    u = normalised(bells + correlation * np.log(np.c_[start["shares"]] + 1e-4))

    nearness = 1 / np.linalg.norm(grid.offsets[is_direction] * spacing, axis=1)
    nearness *= min(1, (4 + 4 / np.sqrt(2)) / nearness.sum())
    weights = np.zeros(len(grid.offsets))
    weights[is_direction] = nearness * np.r_[prior["weights"][::-1], prior["weights"]]
    kinship = np.array(prior["kinship"] or np.eye(len(u)))
    data = log_likelihoods(x if len(x) == 1 else metric @ z, statistics["mixture"]) + np.c_[prior["favours"]]
    gentle = np.clip(0.7 / (1 - correlation) / np.mean(prior["weights"]), 0.32, 1)
    for sweep in range(sweeps):
        share = np.interp(sweep / (sweeps - 1), [0.5, 0.9], [gentle, 1])
        labels = u.argmax(0) + 1
        is_due = (grid.around(labels) != labels[:, None])[:, is_direction].any(1) | (sweep in (0, sweeps - 1))
        u = np.where(is_due, normalised(data + share * kinship @ (grid.around(u) @ weights)), u)
    return grid.to_image(u)
