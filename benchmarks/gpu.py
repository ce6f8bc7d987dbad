"""The GPU targets. It needs a CUDA GPU, the gpu extra and CuPy."""

import numpy as np

from benchmarks import inputs
from benchmarks.timing import call, print_table
from fuzzyseg import segment
from fuzzyseg.methods.registry import METHODS

ONLY_BY_NAME = True


def flicm_step(xp, image, memberships, centers):
    """One iteration as array operations of `xp`, which is CuPy or NumPy."""
    distances = (image - centers[:, None, None]) ** 2
    penalties = xp.pad((1 - memberships) ** 2 * distances, ((0, 0), (1, 1), (1, 1)), "symmetric")
    height, width = image.shape
    for dy, dx in np.ndindex(3, 3):
        if (dy, dx) != (1, 1):
            distances += penalties[:, dy : dy + height, dx : dx + width] / float(1 + np.hypot(dy - 1, dx - 1))
    memberships = 1 / xp.maximum(distances, 1e-12)
    memberships /= memberships.sum(0)
    weights = memberships**2
    return memberships, (weights * image).sum((1, 2)) / weights.sum((1, 2))


def report() -> None:
    import cupy

    sample = inputs.image((1024, 1024))  # the largest that both devices fit on every pixel
    agreement = min(
        np.mean(
            segment(sample, 4, method=name, device="cuda").labels == segment(sample, 4, method=name).labels
        )
        for name, method in METHODS.items()
        if method.gpu
    )

    image = cupy.asarray(inputs.image((8192, 8192), 4, "float32"))
    few, many = (call(segment, image, 4, method="flicm", tol=0, max_iter=count) for count in (10, 110))
    ours = (many - few) / 100
    start = (cupy.full((4, *image.shape), 0.25, "float32"), cupy.linspace(0, 1, 4, dtype="float32"))
    arrays = call(lambda: flicm_step(cupy, image, *start)[1].get())

    volume = call(segment, inputs.image((512, 512, 512)), 4, device="cuda", repeats=3)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), end="\n\n")
    rows = [
        ["Labels that agree with the CPU's, worst method", f"{100 * agreement:.4f} %", ">= 99.99 %"],
        ["One `flicm` iteration, 8192², ms", 1e3 * ours, "<= 1.6"],
        ["The same step in CuPy / ours", arrays / ours, ">= 4"],
        ["`adaptive` on 512³, transfers included, s", volume, "< 1"],
    ]
    print_table(["Measure", "Result", "Target"], rows)
