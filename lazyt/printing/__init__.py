"""Graphs as text: `pp` for a formula, `debugprint` for every node; and `Print`, for values as a call runs.

`pydotprint` draws them.
"""

import os
from typing import Any

from lazyt.inspection.picture import Picture, picture_of_graph
from lazyt.printing.formulas import pp
from lazyt.printing.listing import debugprint, outputs_of
from lazyt.printing.values import Print
from lazyt.runtime.explaining import UnknownSizesError

__all__ = ["Print", "debugprint", "pp", "pydotprint"]


def pydotprint(fct: Any, outfile: str | os.PathLike[str] | None = None, **layout: Any) -> Picture:
    """Draw a variable, a list of them or a compiled function, and save the picture if there is an `outfile`.

    A function that has been called is drawn with the kernels of its latest call. Theano's options for the `layout`
    are accepted and have no effect.
    """
    try:
        picture = fct.explain().picture() if hasattr(fct, "explain") else picture_of_graph(outputs_of(fct))
    except UnknownSizesError:
        picture = picture_of_graph(outputs_of(fct))
    if outfile is not None:
        picture.save(outfile)
    return picture
