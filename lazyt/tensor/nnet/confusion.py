"""Counts of which classes are taken for which."""

from typing import Any

from lazyt.core.expr import Variable, describe
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.searching import unique
from lazyt.tensor.shaping import concatenate


def confusion_matrix(actual: Any, pred: Any) -> list[Variable]:
    """How often each class in `actual` (the rows) meets each in `pred`, and the classes that occur, in order."""
    labels = [as_tensor_variable(x) for x in (actual, pred)]
    for x in labels:
        if x.ndim != 1:
            raise ValueError(f"confusion_matrix takes vectors of labels, but {describe(x)} has {x.ndim} dimensions")
    classes = unique(concatenate(labels))
    rows, columns = (ew.cast(ew.equal(x[:, None], classes), "int64") for x in labels)
    return [rows.T @ columns, classes]
