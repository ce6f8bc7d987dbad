"""Classes learnt from scribbles. docs/scribbles.md gives the model."""

from fuzzyseg.engine.method import Method, PlaneCount
from fuzzyseg.methods.taught.exposure import adapt
from fuzzyseg.methods.taught.learning import learn
from fuzzyseg.methods.taught.solver import Taught

METHODS = [
    Method(
        "taught",
        solver=Taught,
        summary="Semi-supervised fuzzy clustering on brightness, colour and texture at several scales",
        use="Classes that you show it with --scribbles, which chooses this method",
        citation="fuzzyseg's own method (docs/scribbles.md)",
        window=None,
        takes_fuzziness=False,
        handles_outliers=True,
        reach=1,
        plane_count=PlaneCount(per_channel=2, per_class=6, of_one_slice=44),
        fits_on_sample=True,
        learn=learn,
        adapt=adapt,
    )
]
