"""The default method. docs/adaptive.md gives its model and equations."""

from fuzzyseg.engine.method import Method, Parameter
from fuzzyseg.methods.adaptive.solver import Adaptive
from fuzzyseg.methods.adaptive.study import count_classes

__all__ = ["METHODS", "count_classes"]

METHODS = [
    Method(
        "adaptive",
        solver=Adaptive,
        summary="Fuzzy clustering with a neighbour prior, which sets its smoothing and strength from the image",
        use="Any image, clean or noisy: there is no window to choose, and small classes are kept",
        citation="fuzzyseg's own method, of the hidden Markov random field FCM family (docs/adaptive.md)",
        parameters=(Parameter("prior", None, "how strongly neighbours agree; 0 is not at all", highest=20),),
        window=None,
        takes_fuzziness=False,
        handles_outliers=True,
        reach=2,
        halo=20,
        plane_count=(5, 2),
        fits_on_sample=True,
        gpu=True,
    )
]
