"""Pooling: a reduction over a view of the windows."""

from typing import Any, NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.dtypes import extremes
from lazyt.core.expr import Variable, describe, location
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_shape, as_tensor_variable
from lazyt.tensor.shaping import expand_dims, moveaxis, product, stack

MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")
WIDEST_SLICED = 16  # elements; wider windows that overlap are gathered, so that the graph stays small


def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Reduce windows of shape `ws` in the last two axes. They are `stride` apart, by default side by side.

    Windows that run off the end are kept unless `ignore_border`, which `pad` needs. `mode` is "max", "sum",
    "average_inc_pad" or "average_exc_pad". `ds`, `st` and `padding` are the old names of `ws`, `stride` and `pad`.
    """
    return _pool(input, 2, *_current_names(ws, stride, pad, ds, st, padding), bool(ignore_border), mode)


def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """As `pool_2d`, over the last three axes."""
    return _pool(input, 3, *_current_names(ws, stride, pad, ds, st, padding), bool(ignore_border), mode)


def _current_names(ws: Any, stride: Any, pad: Any, ds: Any, st: Any, padding: Any) -> tuple[Any, Any, Any]:
    if pad is not None and not isinstance(pad, Variable) and all(prim.known_value(n) == 0 for n in as_shape(pad)):
        pad = None
    for name, new, old_name, old in (
        ("ws", ws, "ds", ds),
        ("stride", stride, "st", st),
        ("pad", pad, "padding", padding),
    ):
        if new is not None and old is not None:
            raise ValueError(f"give either {name} or its old name {old_name}, not both")
    if ws is None and ds is None:
        raise ValueError("pooling needs the shape of a window, ws")
    return ds if ws is None else ws, st if stride is None else stride, padding if pad is None else pad


class _Windows(NamedTuple):
    """Along an `axis` of this `length`: `number` windows, the first of which starts `pad` before it."""

    axis: int
    length: Variable
    width: Variable
    stride: Variable
    pad: Variable
    number: Variable

    def covered(self, x: Variable, filler: float | None) -> Variable:
        """`x` cut to what the windows cover, with `filler` where they may reach outside it."""
        span = self.number * self.stride + (self.width - self.stride) * (self.number > 0)
        kept = span if filler is None else ew.clip(span - self.pad, 0, self.length)
        x = prim.take_spans(x, [prim.run(self.axis, prim.fixed_size(0), kept)])
        return x if filler is None else prim.embedded(x, self.axis, self.pad, span, filler)

    def split(self, x: Variable) -> Variable:
        """The covered `x`, with an axis of windows and then an axis within each."""
        axis, width, stride = self.axis, prim.known_value(self.width), prim.known_value(self.stride)
        if width is not None and width == stride:
            shape = prim.sizes(x)
            return prim.reshape(x, [*shape[:axis], self.number, self.width, *shape[axis + 1 :]])
        if width is not None and stride is not None and width <= WIDEST_SLICED:
            spans = (prim.run(axis, prim.fixed_size(offset), self.number, stride) for offset in range(width))
            return stack([prim.take_spans(x, [span]) for span in spans], axis + 1)
        positions = expand_dims(prim.iota(self.number), 1) * self.stride + prim.iota(self.width)
        return moveaxis(prim.gather(x, [axis], [positions]), (0, 1), (axis, axis + 1))

    def present(self) -> Variable:
        """How many elements of the array each window has."""
        starts = prim.iota(self.number) * self.stride - self.pad
        return ew.minimum(starts + self.width, self.length) - ew.maximum(starts, 0)


def _windows(x: Variable, axis: int, width: Variable, stride: Variable, pad: Variable, ignore_border: bool) -> _Windows:
    problem = "pooling needs a positive window and stride, and padding that is smaller than the window and not negative"
    numbers = [prim.known_value(size) for size in (width, stride, pad)]
    if None in numbers:
        slack = ew.minimum(ew.minimum(stride - 1, pad), width - pad - 1)
        failure = prim.Failure(ValueError, (f"{problem} ({location(slack)})",))
        stride = prim.require(stride, prim.fixed_size(0), slack, failure, ())
    elif not (numbers[1] > 0 and 0 <= numbers[2] < numbers[0]):
        raise ValueError("{}, but got {}, {} and {}".format(problem, *numbers))
    length = prim.size(x, axis)
    if ignore_border:
        number = ew.maximum((length + 2 * pad - width) // stride + 1, 0)
    else:  # until a window reaches the end, or would start beyond it
        number = ew.minimum(ew.maximum(length - width + stride - 1, 0) // stride + 1, (length + stride - 1) // stride)
    return _Windows(axis, length, width, stride, pad, number)


def _sizes(given: Any, count: int, what: str) -> list[Variable]:
    if len(sizes := as_shape(given, count)) != count:
        raise ValueError(f"{what} must have {count} entries, but is {given!r}")
    return sizes


def _pool(input: Any, rank: int, ws: Any, stride: Any, pad: Any, ignore_border: bool, mode: str) -> Variable:
    x, mode = as_tensor_variable(input), "max" if mode == "max_deterministic" else mode
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if x.ndim < rank:
        raise TypeError(f"cannot pool {rank} axes of {describe(x)}, which has {x.ndim} dimensions")
    widths, pads = _sizes(ws, rank, "ws"), _sizes([0] * rank if pad is None else pad, rank, "pad")
    strides, first = widths if stride is None else _sizes(stride, rank, "stride"), x.ndim - rank
    is_padded = any(prim.known_value(size) != 0 for size in pads)
    if is_padded and not ignore_border:
        raise NotImplementedError("pooling with padding needs ignore_border=True")
    axes = [_windows(x, axis, *sizes, ignore_border) for axis, sizes in enumerate(zip(widths, strides, pads), first)]

    cells, filler = x, extremes(x.dtype)[0] if mode == "max" else 0
    for windows in axes:
        cells = windows.covered(cells, None if ignore_border and prim.known_value(windows.pad) == 0 else filler)
    for windows in reversed(axes):
        cells = windows.split(cells)
    inner = range(first + 1, cells.ndim, 2)
    if mode == "max":
        result = cells.max(inner)
    elif mode == "sum":
        result = cells.sum(inner)
    elif ignore_border and (mode == "average_inc_pad" or not is_padded):
        result = cells.mean(inner)
    else:
        result = cells.sum(inner) / product(prim.along(windows.present(), windows.axis, x.ndim) for windows in axes)
    return prim.with_pattern(result, [*x.broadcastable[:first], *[False] * rank])
