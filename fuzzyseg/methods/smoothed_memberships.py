"""Methods that smooth the memberships over a window."""

from __future__ import annotations

from functools import partial

from fuzzyseg.core import filters
from fuzzyseg.core.fuzzy import power
from fuzzyseg.core.morphology import open_and_close
from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.engine.scene import Scene
from fuzzyseg.engine.settings import Settings
from fuzzyseg.engine.solvers.base import Iterative
from fuzzyseg.engine.solvers.fcm import Levels, MembershipFilter
from fuzzyseg.engine.solvers.neighbourhood import NeighbourhoodFcm
from fuzzyseg.runtime.compiler import kernel
from fuzzyseg.runtime.lanes import At, Planes, Slots, maximum, where
from fuzzyseg.runtime.threads import map_parallel


def renormalise(at: At, work: Slots, unfiltered: Planes, out: Planes) -> None:
    """Store the slots, one a class, scaled to sum to 1. Where all are 0, keep the unfiltered memberships."""
    total = 0.0
    for k in range(out.shape[0]):
        total += work[k]
    inverse = 1.0 / maximum(total, 1e-30)
    for k in range(out.shape[0]):
        out[k, at] = where(total > 1e-15, work[k] * inverse, unfiltered[k, at])


@kernel
def _renormalise(at: At, work: Slots, sums: Slots, unfiltered: Planes, filtered: Planes) -> None:
    for k in range(filtered.shape[0]):
        work[k] = filtered[k, at]
    renormalise(at, work, unfiltered, filtered)


def median_of_memberships(scene: Scene, settings: Settings) -> MembershipFilter:
    def apply(memberships: Planes, out: Planes) -> Planes:
        filters.median(scene.grid, memberships, settings.window, out)
        scene.grid.run(_renormalise, memberships, out, work=out.shape[0])
        return out

    return apply


@kernel
def _times_support(
    at: At, work: Slots, sums: Slots, memberships: Planes, p: float, q: float, support: Planes
) -> None:
    for k in range(support.shape[0]):
        work[k] = power(memberships[k, at], p) * power(support[k, at], q)
    renormalise(at, work, memberships, support)


def _times_neighbour_sum(scene: Scene, settings: Settings) -> MembershipFilter:
    mean, params = filters.box(scene.grid, settings.window), settings.params

    def apply(memberships: Planes, out: Planes) -> Planes:
        mean(memberships, out)
        scene.grid.run(_times_support, memberships, params["p"], params["q"], out, work=out.shape[0])
        return out

    return apply


class _WithoutObjective(NeighbourhoodFcm):
    objective_at = Iterative.objective_at


def _reconstructed(scene: Scene, settings: Settings) -> Planes:
    grid, out = scene.grid, scene.grid.planes(scene.channels)
    reconstruct = partial(open_and_close, valid=grid.view(grid.valid), radius=1, is_round=False)
    grid.view(out)[:] = list(map_parallel(reconstruct, list(grid.view(scene.image))))
    return out


def _fast_and_robust(scene: Scene, settings: Settings) -> Levels:
    solver = Levels(scene, settings, _reconstructed)
    solver.membership_filter = median_of_memberships(scene, settings)
    return solver


METHODS = [
    Method(
        "sfcm",
        partial(_WithoutObjective, membership_filter=_times_neighbour_sum),
        "Multiplies each membership by its sum over the window",
        "Mild Gaussian noise, as in MRI. Impulses at a class's level survive it.",
        "Chuang, Tzeng, Chen, Wu and Chen 2006, Computerized Medical Imaging and Graphics 30(1):9-15",
        parameters=(
            Parameter("p", 1.0, "exponent of the pixel's own membership", lowest=0.001, highest=10),
            Parameter("q", 1.0, "exponent of the window's sum", highest=10),
        ),
        window=5,
        plane_count=(2, 5),
        gpu=True,
    ),
    Method(
        "frfcm",
        _fast_and_robust,
        "Morphological reconstruction, histogram clustering, then a median of the memberships",
        "Impulse and mixed noise on regions wider than 3 pixels.",
        "Lei, Jia, Zhang, He, Meng and Nandi 2018, IEEE Transactions on Fuzzy Systems 26(5):3027-3041",
        reading="For colour, each channel is reconstructed on its own, not under the authors' PCA ordering.",
        halo=None,  # a reconstruction can travel across the whole image
        plane_count=(8, 2),
    ),
]
