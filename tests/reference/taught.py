"""Labelling with a taught model, as docs/scribbles.md states it. Arrays are (..., y, x)."""

import numpy as np
from scipy.special import softmax

STEPS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]


def moved(planes, down, right):
    """The value `down` and `right` of each pixel, in a mirrored image."""
    reach, (height, width) = max(abs(down), abs(right)), planes.shape[-2:]
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(reach, reach)] * 2, "symmetric")
    return padded[..., reach + down : reach + down + height, reach + right : reach + right + width]


def blurred(planes, valid, gaps):
    for gap in gaps:
        weights = [
            (2 - abs(down)) * (2 - abs(right)) * moved(valid, gap * down, gap * right)
            for down, right in STEPS
        ]
        total = sum(
            w * moved(planes, gap * down, gap * right)
            for w, (down, right) in zip(weights, STEPS, strict=True)
        )
        planes = valid * total / np.maximum(sum(weights), 1)
    return planes


def features(image, valid):
    def rise(planes, down, right):
        return (moved(planes, down, right) - planes) * moved(valid, down, right)

    def change(plane, down, right):
        return abs(rise(plane, down, right)) + abs(rise(plane, -down, -right))

    levels, textures = [image * valid], []
    for gap in (1, 2, 4, 8, 16):
        levels.append(blurred(levels[-1], valid, [gap]))
    for scale, gap in enumerate((1, 1, 2, 4)):
        fine, coarse = levels[scale : scale + 2]
        local = [
            np.linalg.norm(fine - coarse, axis=0),
            change(fine[0], 0, gap) - change(fine[0], gap, 0),
            change(fine[0], gap, gap) - change(fine[0], gap, -gap),
        ]
        roughness, *directions = blurred(np.array(local), valid, [gap, 2 * gap, 4 * gap] + [8] * (gap == 1))
        slopes = [rise(coarse, gap, 0) - rise(coarse, -gap, 0), rise(coarse, 0, gap) - rise(coarse, 0, -gap)]
        textures += [
            roughness**0.5,
            *directions * (scale % 2 == 0),
            valid * np.square(slopes).sum((0, 1)) ** 0.25,
        ]
    return np.concatenate([*levels, textures])


def learnt_scores(planes, network):
    ones = np.ones_like(planes[:1])
    hinges = np.maximum(np.tensordot(network["hinges"], np.concatenate([planes, ones]), (0, 0)), 0)
    scores = np.tensordot(network["scores"], np.concatenate([planes, hinges, ones]), (0, 0))
    return np.maximum(scores - scores.max(0), -5)


def with_edges(learnt, image, valid):
    memberships = (softmax(learnt, 0) + 1e-4) * valid
    shares = np.maximum(blurred(memberships, valid, [1, 2, 4]), 5e-5)
    centers = blurred(memberships[:, None] * image, valid, [1, 2, 4]) / shares[:, None]
    distances = np.square(image - centers).sum(1)
    variance = blurred((memberships * distances).sum(0), valid, [1, 2, 4]) + 0.01
    return 0.3 * learnt + np.log(shares) - distances / (2 * variance)


def swept(evidence, valid):
    memberships = softmax(evidence, 0) * valid
    for _ in range(2):
        labels = (memberships.argmax(0) + 1) * valid
        is_edge = np.any([moved(labels, *step) != labels for step in STEPS], 0)
        votes = sum(moved(memberships, *step) / np.hypot(*step) for step in STEPS if any(step))
        memberships = np.where(is_edge, softmax(evidence + 0.3 * votes, 0) * valid, memberships)
    return memberships


def memberships(model, channels, valid):
    """For (channel, y, x) values, with the gain and offset that the model's estimates hold."""
    fit, valid = model.fit, valid.astype(float)
    evened = fit.estimates["gain"] * channels + np.reshape(fit.estimates["offset"], (-1, 1, 1))
    image = np.tensordot(fit.statistics["components"], model.scale.to_working(evened), 1) * valid
    return swept(
        with_edges(learnt_scores(features(image, valid), fit.statistics["network"]), image, valid), valid
    )
