"""How `adaptive` fits a noisy image as it is: from the best division to the statistics that a model stores."""

import itertools

import numpy as np

from tests.reference.adaptive import at, bells, cleaned, first_memberships, swept
from tests.reference.adaptive_classes import class_means, leader
from tests.reference.notation import distances


def median(values):
    """The upper one of an even number."""
    return np.quantile(values, 0.5, method="higher")


def tamed(x):
    return x.clip(-255, 510)


def is_ordinary(x):
    return ((x >= -1) & (x <= 256)).all(0)


def noise_levels(x, space, limits, lag, among):
    """Each channel's deviation, from mixed differences, which cancel slopes and straight edges."""
    across, down = lag * space.steps[0], lag * space.steps[1]
    a, b, c, d = corners = np.array([space.beside(x, step) for step in (0, across + down, across, down)])
    among = among & (space.at(across, "constant") >= 0) & (space.at(down, "constant") >= 0)
    counts = among & ~(at(corners, limits[0]) | at(corners, limits[1])).any(0)
    return np.array([median(row[kept]) for row, kept in zip(abs(a + b - c - d), counts, strict=True)]) / 1.349


def impurities(x, space, sigma):
    """The shares of lone outliers, and whether they are impulses, which medians have to repair."""
    noise = {"sigma": sigma, "far": 3 * sigma + 25.5, "low": x.min(), "high": x.max(), "takes_medians": False}
    is_lone, low, high = cleaned(x, space, noise) != x, at(x, x.min()), at(x, x.max())
    for name, kind in ("pepper", low), ("salt", high), ("strays", ~low & ~high):
        noise[name] = max((is_lone & kind).sum() - 4, 0) / x.size
    changes = abs(cleaned(x, space, noise | {"takes_medians": True}) - x)
    rate = np.mean(changes > noise["far"] + 2 * sigma)
    alone_by_chance = rate * (1 - rate) ** (2 * len(space.directions))
    return noise | {"takes_medians": lone(noise) > max(0.001, alone_by_chance / 4)}


def lone(noise):
    return noise["pepper"] + noise["salt"] + noise["strays"]


# The start


def least_blur(x, clean, space, gains, labels):
    """The first that parts the closest two classes. A small one needs more room beside a large one."""
    means = class_means(tamed(clean) * gains, labels)
    pairs = itertools.combinations(range(len(means)), 2)
    gap, pair = min((np.linalg.norm(means[a] - means[b]), (a, b)) for a, b in pairs)
    levels = [noise_levels(clean, space, (x.min(), x.max()), 2, is_ordinary(x) & (labels == k)) for k in pair]
    noise = np.sqrt(np.square(levels * gains.T).mean(1).max())
    needed = np.sqrt(4.5**2 + 2 * np.ptp(np.log(np.bincount(labels)[[*pair]])))
    widths = (0, 0.55, 0.8, 1.2, 1.7, 2.4)
    return next((width for width in widths if gap > needed * noise * space.noise_left(width)), 3.2)


def colour_metric(rest, seeds, gains):
    """Whitens the spread within classes, and keeps the fewest directions that leave most of every gap."""
    variances, axes = np.linalg.eigh((rest * gains) @ (rest * gains).T / rest.shape[1])
    variances += variances.mean() / 10 + 0.25
    whiten = (axes * np.sqrt(np.exp(np.log(variances).mean()) / variances)).T * gains.T
    directions = np.linalg.svd((seeds - seeds.mean(0)) @ whiten.T)[2]
    gaps = distances(whiten @ seeds.T, seeds @ whiten.T)
    metrics = (directions[:count] @ whiten for count in range(1, len(directions) + 1))
    return next(
        each for each in metrics if (distances(each @ seeds.T, seeds @ each.T) >= 0.8 * gaps - 1e-9).all()
    )


def start_from(x, clean, space, gains, labels):
    width = least_blur(x, clean, space, gains, labels)
    smooth = space.blurred(clean, width)
    seeds = class_means(smooth, labels)
    if len(seeds) > 2 and width < 1:  # pixels on slopes are mixtures, and count for less
        weights = 1 / (1 + space.steepness(smooth) / (0.15 * space.steepness(smooth).mean()))
        seeds = class_means(smooth * weights, labels) / class_means(weights[None], labels)
    metric = np.eye(1) if len(x) == 1 else colour_metric(tamed(smooth - seeds[labels].T), seeds, gains)
    labels = distances(metric @ smooth, seeds @ metric.T).argmin(0)
    rest = metric @ (tamed(clean) - class_means(tamed(clean), labels)[labels].T)
    around = np.mean([space.beside(rest, way * step) for step in space.steps[:2] for way in (1, -1)], 0)
    return {
        "width": width,
        "metric": metric,
        "seeds": seeds,
        "variances": class_means((metric @ tamed(smooth - seeds[labels].T)) ** 2, labels).mean(1) + 0.25,
        "shares": np.bincount(labels) / len(labels),
        "correlation": np.clip((rest * around).sum(0).mean() / ((rest**2).sum(0).mean() + 0.25), 0, 0.6),
    }


def started(x, clean, space, gains, classes):
    """From the best candidate's labels, and once more from the labels that this start gives."""
    found = leader(tamed(clean) * np.minimum(2 * gains, 1), space, classes)
    start = start_from(x, clean, space, gains, found.labels)
    rarity = found.division.rarity * (classes == 2 or found.division.shares.min() < 0.04)
    metric, shares = start["metric"], start["shares"]
    squares = distances(metric @ space.blurred(clean, start["width"]), start["seeds"] @ metric.T)
    labels = (rarity * np.log(np.c_[shares]) - squares / (2 * squares.min(0).mean() / len(metric))).argmax(0)
    return start_from(x, clean, space, gains, labels)


# The mixture


def refitted(mixture, y, u, outliers, tail=0):
    """Each class's bell from its inliers, and its piles from its pixels at the limits."""
    before, features = mixture["means"], len(y)
    low, high = at(y[0], mixture["low"]), at(y[0], mixture["high"])
    squares = distances(y, before)
    is_own_tail = squares <= np.minimum(squares.min(0), tail**2)
    inliers = u * (~low & ~high) * ((bells(y, mixture) > mixture["floor"]) | is_own_tail)
    sizes = inliers.sum(1)
    means = inliers @ y.T / sizes[:, None]
    scatter = (inliers * distances(y, means)).sum(1) / features
    scatter = np.maximum(scatter, sizes * np.sort(distances(before.T, before), 0)[1].min() / 9**2)
    pooled = scatter.sum() / sizes.sum() + 0.01
    variances = pooled * ((scatter / pooled + 10) / (sizes + 10)) ** 0.4

    counts = np.array([u @ low + 1e-3, u @ high + 1e-3, u @ (~low & ~high) + 1])
    ends = before[:, 0].argmin(), before[:, 0].argmax()
    counts[(0, 1), ends] += 1  # a limit that few pixels reach goes to the class nearest to it
    at_low, at_high, inside = counts / counts.sum(0)
    for k, limit in zip(ends, (mixture["low"], mixture["high"]), strict=True):
        near, further = np.histogram(abs(y[0] - limit), [0.01, 20, 40])[0]
        if near > 0.9 * further:  # values fade into this limit
            inside[k] = max(inside[k], 0.5)
    return mixture | {
        "means": means,
        "sharpness": 0.5 / variances,
        "peaks": np.log(inside) - features / 2 * np.log(2 * np.pi * variances),
        "at_low": np.log(at_low),
        "at_high": np.log(at_high),
        "floor": np.log(outliers) - features * np.log(max(255, 6 * np.sqrt(pooled))),
    }


def centers_of(mixture):
    """The means of the normals that clipping cut these bells from. What all classes have at a limit is impulses."""
    if mixture["high"] == 1e30:
        return mixture["means"]
    piles = np.exp([mixture["at_low"], mixture["at_high"]])
    impulses = piles.min(1, keepdims=True)
    tails = ((piles - impulses) / (1 - impulses.sum())).clip(1e-9)
    cuts = 4.91 * (tails**0.14 - (1 - tails) ** 0.14)  # Tukey's approximation of the normal quantile
    heights = np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi) / (1 - tails.sum(0))
    shifts = heights[0] - heights[1]
    variances = 0.5 / mixture["sharpness"] / np.maximum(1 + (cuts * heights).sum(0) - shifts**2, 0.1)
    means, limits = mixture["means"][:, 0] - shifts * np.sqrt(variances), (mixture["low"], mixture["high"])
    return np.select(tails > 0.6, limits, means).clip(*limits)[:, None]


def least_gap(mixture):
    """Between two centres, in their own deviations."""
    centers, variances = centers_of(mixture), 0.5 / mixture["sharpness"]
    return np.sqrt(np.sort(distances(centers.T, centers) * 2 / (variances[:, None] + variances), 0)[1].min())


# The prior and the edges


def learned(labels, space, correlation):
    """The strength in each direction, and the classes' kinship, from the log odds against crossing an outline."""
    classes = labels.max() + 1
    table = np.full((len(space.directions), classes, classes), 0.1)
    for pairs, step in zip(table, space.directions, strict=True):
        np.add.at(pairs, (labels, space.beside(labels, step)), 1)
        np.add.at(pairs, (space.beside(labels, step), labels), 1)
    odds = np.array(
        [np.log(np.sqrt(np.outer(pairs.diagonal(), pairs.diagonal())) / pairs) for pairs in table]
    )
    crosses = 1 - np.eye(classes)
    by_direction = np.average(odds, (1, 2), table * crosses).clip(0.1)
    kinship = 1 - crosses * (odds.mean(0) / by_direction.mean()).clip(0.5, 1.5) ** 0.8
    weights = (0.24 * by_direction**1.5).clip(0.6, 3) / (1 - correlation)
    return {"weights": weights, "kinship": kinship if classes > 2 else np.zeros(0)}


def schedule(prior, correlation, gap):
    """The share of the prior's strength in each sweep: gentle for the first half, and full by the end."""
    sweeps = int(np.clip(22 / max(gap, 1), 4, 20))
    gentle = np.clip(0.7 / (1 - correlation) / prior["weights"].mean(), 0.32, 1)
    return np.interp(np.linspace(0, 1, sweeps), [0.5, 0.9], [gentle, 1])


def edges_of(x, clean, space, noise, labels, centers, gap, width):
    steps = [way * step for step in space.steps for way in (1, -1)]
    around = np.array([[space.beside(labels, n * step, "constant") for step in steps] for n in (1, 2, 3)])
    around[2] = np.where([space.at(step, "constant") < 0 for step in steps], labels, around[2])
    is_same, clean = around == labels, tamed(clean)
    # Softness is how far the pixels beside an outline lie towards the class across it.
    side, i = np.nonzero(~is_same[0] & is_ordinary(x))
    across = centers[around[0, side, i]] - centers[labels[i]]
    softness = median(((clean.T[i] - centers[labels[i]]) * across).sum(1) / (across**2).sum(1))
    inwardness = np.exp(12 * is_same.mean((0, 1))) * (labels == np.c_[: len(centers)])
    order, inner = centers[:, 0].argsort(), class_means(is_same.all((0, 1))[None], labels)[:, 0]
    triples = zip(order, order[1:], order[2:], strict=False) if len(x) == 1 and width < 1 else []
    return {
        "temperature": np.clip(0.55 + 1.45 / max(gap, 1) + 5.1 * softness, 1, 3),
        "pure": inwardness @ clean.T / inwardness.sum(1, keepdims=True),
        "deviation": noise["sigma"] * space.noise_left(0.5) + 1,
        "rims": [(centers[[a, c], 0] + centers[b]) / 2 for a, b, c in triples if inner[b] > 2 / 3],
    }


def fit(x, space, classes):
    """The centres, the statistics and the number of iterations."""
    levels = noise_levels(x, space, (x.min(), x.max()), 1, is_ordinary(x))
    noise = impurities(x, space, np.sqrt(np.mean(levels**2)))
    clean, trusted = cleaned(x, space, noise), np.maximum(levels, levels.max() / 16 + 0.5)
    start = started(x, clean, space, np.c_[trusted.min() / trusted], classes)
    correlation, is_grey = start["correlation"], len(x) == 1

    u = first_memberships(space.blurred(clean, start["width"]), start)
    y, outliers = x if is_grey else start["metric"] @ clean, 3 * noise["strays"] + 1e-7
    # At first a class's inliers are all pixels within two spreads of its seed.
    mixture = {"means": start["seeds"] @ start["metric"].T, "peaks": np.zeros(classes), "floor": -1}
    mixture["sharpness"] = np.full(classes, 510.0**-2)
    mixture["low"], mixture["high"] = (x.min(), x.max()) if is_grey else (-1e30, 1e30)
    mixture = refitted(mixture, y, u, outliers)
    prior = {"weights": np.full(len(space.directions), 0.7 / (1 - correlation)), "kinship": [], "most": 10}
    prior["favours"] = correlation * np.log(start["shares"] + 1e-4)
    for iteration in itertools.count(1):
        u = swept(u, y, space, mixture, prior, everywhere=iteration == 1)
        before, mixture = centers_of(mixture), refitted(mixture, y, u, outliers, 255 * (lone(noise) <= 0.001))
        if iteration <= 3:
            prior |= learned(u.argmax(0), space, correlation)
        moves = abs(centers_of(mixture) - before).max(1) * np.sqrt(2 * mixture["sharpness"])
        if iteration >= 3 and (moves < np.maximum(0.02, 2 / np.sqrt(u.sum(1) + 1))).all():
            break

    centers, gap = centers_of(mixture) if is_grey else u @ clean.T / np.c_[u.sum(1)], least_gap(mixture)
    edges = edges_of(x, clean, space, noise, u.argmax(0), centers, gap, start["width"])
    statistics = {"noise": noise, "start": start, "mixture": mixture, "prior": prior, "edges": edges}
    return centers, statistics | {"schedule": schedule(prior, correlation, gap)}, iteration
