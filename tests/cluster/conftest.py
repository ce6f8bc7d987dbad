import numpy as np

from tests.cli.conftest import folder, fuzzyseg  # noqa: F401
from tests.images import noisy

#: Just too large to be fitted whole, so they are sampled and cut into several blocks.
PLANE, VOLUME = (1100, 1300), (40, 150, 290)
SMALL_LIMIT = "--max-memory 8M"


def winding(shape, sigma=30, seed=0):
    """Three classes whose boundaries cross every seam, and their truth from 1."""
    field = sum(np.sin(axis / (19 + 13 * i)) for i, axis in enumerate(np.ix_(*map(np.arange, shape))))
    truth = np.digitize(field, [-0.6, 0.7]).astype(np.uint8)
    return noisy(50 + 75 * truth, sigma, seed), truth + 1
