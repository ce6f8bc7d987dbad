"""How `adaptive` labels an image from a model's stored statistics, as docs/adaptive.md states it.

`adaptive_classes` finds the classes, `adaptive_fit` makes the statistics from them, and `adaptive_backgrounds`
finds the shading. All are for images so small that the method neither reduces nor samples them. Values are in
working units, in which the image's spread is 0..255, and arrays are laid out as in `notation`.
"""

import itertools

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from tests.reference.notation import Grid, distances


class Space(Grid):
    """The valid pixels, with their spacing in finest pixels."""

    def __init__(self, valid, spacing):
        super().__init__(valid, 3)
        self.spacing = np.divide(spacing, min(spacing))
        self.units = np.eye(valid.ndim, dtype=int)
        self.steps = sorted(np.flipud(self.units), key=lambda step: step @ self.spacing)  # finest first
        self.fine_axes = np.flatnonzero(self.spacing < 2)  # thick slices are pictures of their own
        self.is_direction = np.isin(abs(self.offsets).sum(1), (1, 2))
        self.directions = np.split(self.offsets[self.is_direction], 2)[1]  # one of each opposite pair

    def at(self, step, border="symmetric"):
        """(i,): the pixel one `step` away, or -1 if that is masked."""
        numbers = self.to_image(np.arange(self.valid.sum()) + 1).astype(int)
        return np.pad(numbers, 4, border)[*(np.argwhere(self.valid) + 4 + step).T] - 1

    def beside(self, x, step, border="symmetric"):
        """The values one `step` away. A pixel stands in for its masked neighbour."""
        there = self.at(step, border)
        return np.where(there < 0, x, x[..., there])

    def steepness(self, x):
        """Each pixel's squared gradient. A ridge or a trough has none."""
        slopes = [((self.beside(x, step) - x) * (x - self.beside(x, -step))).sum(0) for step in self.units]
        return np.clip(slopes, 0, None).sum(0)

    def blurred(self, x, width):
        for taps in self._passes(width):
            sums = self.to_image(np.vstack([x, np.ones(x.shape[1])]))
            for axis, row in enumerate(taps):
                sums = ndimage.convolve1d(sums, row, 1 + axis)
            x = self.from_image(sums[:-1]) / self.from_image(sums[-1])
        return x

    def noise_left(self, width):
        """The share of white noise's deviation that a blur leaves."""
        responses = [[1]] * self.valid.ndim
        for taps in self._passes(width):
            responses = list(map(np.convolve, responses, taps))
        return np.prod([np.linalg.norm(response) for response in responses])

    def _passes(self, width):
        """Five taps for each axis, repeated until their variances add up to the width's square."""
        passes = int(np.ceil(width**2 / 1.5))
        sides = (width / self.spacing) ** 2 / max(passes, 1) / 4
        return [[np.convolve([s, 1 - 2 * s, s], [s, 1 - 2 * s, s]) for s in sides]] * passes


def at(x, limit):
    return abs(x - limit) < 0.01


def toned(x, k):
    """ln(x + k), scaled to keep 0 and 255."""
    return x if k is None else 255 * np.log(np.maximum(x / k + 1, 0.5)) / np.log(255 / k + 1)


def cleaned(x, space, noise):
    """Lone outliers are brought into their neighbours' range. Where they are common, medians stand in."""
    if noise["takes_medians"]:
        for _ in range(3):
            median = space.median(x)
            strays = (abs(x - median) > noise["far"]) & (noise["strays"] > 0.001)
            x = np.where(at(x, noise["low"]) | at(x, noise["high"]) | strays, median, x)
        return x
    near = space.members & space.is_direction
    least = np.where(near, space.around(x), np.inf).min(-1)
    most = np.where(near, space.around(x), -np.inf).max(-1)
    is_lone = ((x > most + noise["far"]) | (x < least - noise["far"])) & near.any(-1)
    return np.where(is_lone, np.minimum(np.maximum(x, least), most), x)


def without_rims(x, smooth, space, rims):
    """A pixel on an unbroken slope right through a broad class takes the nearer end of its steepest one."""
    x, sharp, steepest = x.copy(), smooth.copy(), np.zeros(smooth.shape)
    for step, (lower, upper) in itertools.product(space.units[space.fine_axes], rims):
        ends = [space.beside(smooth, way * step) for way in (-2, 2)]
        low, high = np.min(ends, 0), np.max(ends, 0)
        rise, fall = space.beside(smooth, step) - smooth, smooth - space.beside(smooth, -step)
        is_slope = (rise * fall > 0) & (np.minimum(abs(rise), abs(fall)) > 0.12 * (high - low))
        is_rim = is_slope & (low < lower) & (lower < smooth) & (smooth < upper) & (upper < high)
        is_rim &= (high - low > steepest) & (space.at(2 * step) >= 0) & (space.at(-2 * step) >= 0)
        x[is_rim] = sharp[is_rim] = np.where(smooth - low < high - smooth, low, high)[is_rim]
        steepest[is_rim] = (high - low)[is_rim]
    return x, sharp


def first_memberships(smooth, start):
    metric, variances = np.array(start["metric"]), np.c_[start["variances"]]
    squares = distances(metric @ smooth, start["seeds"] @ metric.T)
    favours = start["correlation"] * np.log(np.c_[start["shares"]] + 1e-4)
    return softmax(favours - squares / (2 * variances) - len(metric) / 2 * np.log(variances), 0)


def bells(y, mixture):
    return np.c_[mixture["peaks"]] - np.c_[mixture["sharpness"]] * distances(y, np.array(mixture["means"]))


def log_likelihoods(y, mixture):
    """A bell above the floor of outliers, and a pile at each limit."""
    inside = np.maximum(bells(y, mixture), mixture["floor"] + 0.01 * np.maximum(bells(y, mixture), -300))
    inside = np.where(at(y[0], mixture["high"]), np.c_[mixture["at_high"]], inside)
    return np.where(at(y[0], mixture["low"]), np.c_[mixture["at_low"]], inside)


def vote_weights(space, prior):
    nearness = 1 / np.linalg.norm(space.directions * space.spacing, axis=1)
    return np.array(prior["weights"]) * nearness * min(1, (2 + np.sqrt(2)) / nearness.sum())


def on_outline(u, space):
    labels = u.argmax(0) + 1
    return (space.around(labels) != labels[:, None])[:, space.is_direction].any(1)


def swept(u, y, space, mixture, prior, share=1, everywhere=True):
    """Likelihood times the neighbours' votes. Unless `everywhere`, only pixels on an outline change."""
    weights = share * vote_weights(space, prior)
    votes = space.around(u)[..., space.is_direction] @ np.r_[weights[::-1], weights]
    if len(prior["kinship"]):
        votes = prior["kinship"] @ votes
    votes += np.c_[prior["favours"]]
    votes = np.maximum(votes, votes.max(0) - prior["most"])
    is_due = on_outline(u, space) | everywhere
    return np.where(is_due, softmax(votes + log_likelihoods(y, mixture), 0), u)


def labelled(x, space, statistics):
    """The memberships and the partial volumes."""
    start, edges, schedule = statistics["start"], statistics["edges"], statistics["schedule"]
    x = toned(x, statistics["tone"])
    clean = cleaned(x, space, statistics["noise"])
    x, smooth = without_rims(x, space.blurred(clean, start["width"]), space, edges["rims"])
    u, y = first_memberships(smooth, start), x if len(x) == 1 else start["metric"] @ clean
    for sweep, share in enumerate(schedule):
        u = swept(
            u, y, space, statistics["mixture"], statistics["prior"], share, sweep in (0, len(schedule) - 1)
        )
    heard = min(statistics["prior"]["most"] / (2 * vote_weights(space, statistics["prior"]).sum() + 1e-9), 1)
    tempered = u ** (
        1 / np.where(on_outline(u, space), edges["temperature"], max(heard * edges["temperature"], 1))
    )
    return tempered / tempered.sum(0), partial_volumes(u, clean, space, edges)


def partial_volumes(u, clean, space, edges):
    """A pixel is one pure class or a mixture of two. Each case counts by its fit and its presence nearby."""
    x, presence = space.blurred(clean, 0.5), space.blurred(u, 1.2)
    pure, deviation = np.array(edges["pure"])[..., None], edges["deviation"] * np.sqrt(len(x))

    def fit(expected):
        return (1 + ((x - expected) ** 2).sum(0) / (6 * deviation**2)) ** -3

    volumes = np.array([(presence[k] + 1e-6) ** 3 * fit(pure[k]) for k in range(len(u))])
    for a, b in itertools.combinations(range(len(u)), 2):
        line = pure[b] - pure[a]
        share = (((x - pure[a]) * line).sum(0) / (line**2).sum()).clip(0, 1)
        density = 2.5 * deviation / (np.linalg.norm(line) + 2.5 * deviation)
        weight = 4 * (presence[a] + 0.02) * (presence[b] + 0.02) * density * fit(pure[a] + share * line)
        volumes[[a, b]] += weight * [1 - share, share]
    return volumes / volumes.sum(0)
