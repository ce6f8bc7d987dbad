"""scikit-image's recipe for trainable segmentation, which is close to ilastik's: a random forest on its features.

As a script, it applies the pickled forest named first to the pictures named after it.
"""

import pickle
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from imageio.v3 import imread, imwrite
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier


def _features(image: np.ndarray) -> np.ndarray:
    channels = np.atleast_3d(image).astype(np.float32)
    scales = multiscale_basic_features(channels, sigma_min=1, sigma_max=16, channel_axis=-1)
    return np.concatenate([channels, scales], -1)


def learn(lessons: Iterable[tuple[np.ndarray, np.ndarray]]) -> RandomForestClassifier:
    """From images and their scribbles."""
    marked = [(_features(image)[marks > 0], marks[marks > 0]) for image, marks in lessons]
    forest = RandomForestClassifier(50, max_depth=10, random_state=0, n_jobs=-1)
    return forest.fit(*map(np.concatenate, zip(*marked, strict=True)))


def label(forest: RandomForestClassifier, image: np.ndarray) -> np.ndarray:
    features = _features(image)
    return forest.predict(features.reshape(-1, features.shape[-1])).reshape(image.shape[:2])


if __name__ == "__main__":
    forest = pickle.loads(Path(sys.argv[1]).read_bytes())
    for name in sys.argv[2:]:
        imwrite("forest.png", label(forest, imread(name)), compress_level=1)
