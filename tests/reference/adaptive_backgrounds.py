"""How `adaptive` finds shading: each field and background is scored as the classes that it leaves, less a price."""

import itertools
import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import eval_legendre

from tests.reference.adaptive_classes import (
    Candidate,
    Division,
    best,
    binned,
    class_means,
    divisions,
    explained,
    leader,
    scored,
    settled,
)
from tests.reference.adaptive_fit import median

# The field: the exponential of a cubic


def cubic_terms(space):
    """(term, i): products of Legendre polynomials, and each one's degree."""
    degrees = np.array([d for d in itertools.product(range(4), repeat=space.valid.ndim) if sum(d) <= 3])
    places = 2 * np.argwhere(space.valid) / np.subtract(space.valid.shape, 1) - 1
    return eval_legendre(degrees[:, None], places).prod(-1), degrees.sum(1)


def priced_step(terms, degrees, errors, weights, now):
    """Weighted least squares, in which a coefficient costs the cube of its degree times the misfit."""
    weights = weights / weights.sum()
    prices = 0.4 * degrees**3 * (errors**2 @ weights)
    normal = (terms * weights) @ terms.T + np.diag(prices + 1e-6)
    return np.linalg.solve(normal, (terms * weights) @ errors - prices * now)


def field_from_slopes(light, space):
    """The coefficients, with no classes: most pairs of nearby pixels differ by the field alone."""
    (terms, degrees), here, pairs = cubic_terms(space), light.mean(0).clip(1e-3), []
    for unit, way in itertools.product(space.units, (1, -1)):
        other = space.at(way * unit * (unit @ space.valid.shape // 32 + 1), "edge")
        weights = (other >= 0) * np.minimum(here, here[other]) ** 2
        pairs.append((terms[:, other] - terms, np.log(here[other] / here), weights))
    differences, rises, weights = map(np.hstack, zip(*pairs, strict=True))
    coefficients = np.zeros(len(terms))
    for _ in range(3):
        errors = rises - coefficients @ differences
        trust = (1 + errors**2 / (4 * median(errors[weights > weights.mean() / 4] ** 2))) ** -2
        coefficients += priced_step(differences, degrees, errors, weights * trust, 0)
    return coefficients


def field_from_classes(light, space, coefficients, division, zero):
    """Alternate between the classes and the field. Each class's level is one more unknown, at no price."""
    (terms, degrees), levels, free = cubic_terms(space), division.centers - zero.T, np.zeros(division.count)
    for _ in range(12):
        even = light / np.exp(coefficients @ terms)
        labels = division.assign(even, levels)
        levels = class_means(even, labels)
        expected = levels[labels].T
        power, squares = (expected**2).sum(0), ((even - expected) ** 2).sum(0)
        trust = 1 / (1 + squares / (8 * median(squares[power > power.mean() / 4])))
        errors = ((even - expected) * expected).sum(0) / power
        unknowns = np.vstack([terms, labels == np.c_[: len(levels)]])
        step = priced_step(unknowns, np.r_[degrees, free], errors, power * trust, np.r_[coefficients, free])
        coefficients = coefficients + step[: len(terms)]
        if abs(step[1 : len(terms)]).max() < 1e-3:
            break
    return coefficients


# Finer backgrounds


def smooth_fit(x, space, weights, widths):
    """Gaussian means at knots, then local planes through what they leave, with straight lines between knots."""
    means, planes, between = [], [], []
    for size, width in zip(space.valid.shape, widths, strict=True):
        knots = np.linspace(0, size - 1, min(size, int(1.3 * size / width) + 2))
        away = np.arange(size) - knots[:, None]
        bell = np.exp(-((away / width) ** 2) / 2) * (abs(away) < 5 * width)
        means.append(bell := bell / bell.sum(1, keepdims=True))
        middle = (bell * away).sum(1, keepdims=True)
        spread = (bell * (away - middle) ** 2).sum(1, keepdims=True) + width**2 / 20
        planes.append(bell * (1 - middle * (away - middle) / spread))
        between.append(np.maximum(1 - abs(away) / knots[1], 0))
    means, planes, between = (
        reduce(np.kron, axes)[:, space.valid.ravel()] for axes in (means, planes, between)
    )
    coverage = means @ weights + 1e-4
    knots = (x * weights @ means.T + 1e-4 * np.average(x, 1, weights, keepdims=True)) / coverage
    knots += (x - knots @ between) * weights @ planes.T / np.maximum(coverage, coverage.max() / 2)
    return knots @ between


def ground(x, space, widths):
    """The local level of the commonest class."""
    background = smooth_fit(x, space, np.ones(x.shape[1]), widths)
    for _ in range(2):
        squares = ((x - background) ** 2).sum(0)
        background = smooth_fit(x, space, (1 + squares / (3 * median(squares))) ** -2, widths)
    return background


def envelope(x, space, radius):
    """A blurred closing, whose windows may hang over the edge."""
    planes = np.where(space.valid, space.to_image(x), -np.inf)
    padded = (np.pad(plane, 2 * radius, constant_values=-np.inf) for plane in planes)
    closed = [
        ndimage.grey_closing(plane, 2 * radius + 1)[np.pad(space.valid, 2 * radius)] for plane in padded
    ]
    return space.blurred(np.array(closed), radius / 2)


# The choice


class Shaded(NamedTuple):
    classes: Candidate
    field: np.ndarray | None = None
    background: np.ndarray | None = None

    @property
    def score(self):
        freedom = (self.field is not None) + 2 * (self.background is not None)
        return self.classes.score - 0.005 * math.comb(self.classes.division.count, 2) * freedom


def shading(x, space, classes, zero, is_forced):
    """`zero` is the value that a field leaves unchanged. Unless it `is_forced`, no shading is a rival too."""
    values, zero = space.blurred(x, 0.6), np.c_[zero]

    def divided(even):
        return best(scored(x, space, even, division) for division in divisions(even, classes))

    def under(coefficients):
        field = np.exp(coefficients @ cubic_terms(space)[0])
        return Shaded(divided((values - zero) / field + zero), field)

    def on(background):
        return Shaded(divided(values - background), None, background)

    def refitted(start, widths, rounds):
        division, labels = start.classes.division, start.classes.labels
        background = 0 if start.background is None else start.background
        for _ in range(rounds):
            rest = values - division.centers[labels].T
            misfit = ((rest - background) ** 2).sum(0) / (4 * division.covariance.trace())
            background = smooth_fit(rest, space, 1 / (1 + misfit), widths)
            even = binned(values - background)
            division = Division(even, division.assign(even), division.rarity)
            labels = division.assign(values - background)
        division = settled(even, division.labels, division.rarity)
        return Shaded(scored(x, space, values - background, division), None, background)

    def winner(*found):
        return max(found, key=lambda shaded: shaded.score)

    plain, slopes = Shaded(leader(x, space, classes)), field_from_slopes(values - zero, space)
    fields = [
        under(field_from_classes(values - zero, space, start, found.classes.division, zero))
        for start, found in ((0 * slopes, plain), (slopes, under(slopes)))
    ]
    found = winner(*fields) if is_forced else winner(plain, *fields)
    axes = space.valid.ndim
    long, broad, fine = (max(space.valid.size ** (1 / axes) / parts, 2) for parts in (5, 14, 40))
    is_faint = found.classes.clarity < 0.45
    smooth, streaked = [[broad] * axes, [fine] * axes], []
    for widths in np.where(space.units, 0.5, long) if is_faint else []:
        depths = abs(ground(values, space, widths) - ground(values, space, smooth[0]))
        if median(depths) > np.sqrt(np.mean(depths**2)) / 3:  # streaks cover the surface; a scratch does not
            streaked.append(widths)
    shapes = smooth + streaked if is_forced or classes == 2 else []
    grounds = [refitted(on(ground(values, space, widths)), widths, 2) for widths in shapes]
    found = winner(found, refitted(found, smooth[0], 3), *grounds)

    # Any cut across shading or streaks explains something, but less than they do by themselves.
    def explains_more(shade, least):
        return explained(x, space, [shade]) > max(found.classes.clarity, least)

    is_mere_cut = is_faint and found.classes.division.shares.min() > 0.08
    if is_mere_cut and explains_more(under(slopes).field, found.classes.score + 0.05):
        return on(ground(values, space, smooth[0]))
    if is_forced and not found.classes.is_clear:
        return next((each for each in grounds[2:] if explains_more(each.background.mean(0), 0.3)), found)

    # Flattening also takes off the narrowest envelope that leaves the objects.
    if is_forced:
        division, below = found.classes.division, 0 if found.background is None else found.background
        brightness = division.centers.sum(1)
        sign = np.sign(brightness[division.shares.argmax()] - brightness @ division.shares)
        for radius in (3, 5, 8):
            rival = on(below + sign * envelope(sign * (values - below), space, radius))
            if (
                rival.classes.division.count == division.count
                and rival.classes.clarity > 0.85 * found.classes.clarity
            ):
                return rival
    return found
