"""More operations for random programs: the wider vocabulary, and the patterns that the planner treats specially."""

import ml_dtypes  # noqa: F401
import numpy as np

from property import operations
from property.operations import OPERATIONS, integer, made
from property.programs import Style


def _axis(p, value):
    return p.rng.choice([None, *range(value.ndim)])


def repeated(p, x, value):
    axis, counts = _axis(p, value), tuple(p.rng.choice([1, 2, 3]) for _ in range(p.rng.randint(1, 2)))
    forms = [
        f"xp.tile({{}}, {counts})",
        f"xp.repeat({{}}, {integer(p, p.rng.randrange(4))}, axis={axis})",
        f"xp.roll({{}}, {integer(p, p.rng.randint(-9, 9))}, axis={axis})",
        f"xp.flip({{}}, axis={axis})",
    ]
    return made(p.rng.choice(forms), x)


def diagonal(p, x, value):
    if not value.ndim or (value.ndim == 1 and value.size**2 > p.most_elements):
        return None
    names = ["diag"] * (value.ndim <= 2) + ["diagonal", "trace", "tril", "triu"] * (value.ndim >= 2)
    return made(f"xp.{p.rng.choice(names)}({{}}, {integer(p, p.rng.randint(-3, 3))})", x)


def pooled(p, x, value):
    if value.ndim < 2 or (value.dtype.kind != "f" and p.rng.random() < 0.5):
        return None
    window, stride = (tuple(p.rng.randint(1, 3) for _ in range(2)) for _ in range(2))
    return made(f"pool({{}}, {window}, {p.rng.choice([window, stride])}, {p.rng.choice(['max', 'sum'])!r})", x)


def halved(p, x, value):
    """float16 holds these whole numbers exactly, so it does not matter where they are rounded."""
    if p.smooth or not x.exact or value.dtype == bool:
        return None
    moved = p.rng.choice(["{}", "{}.T", "xp.flip({})", "xp.stack([{0}, -{0}])"])
    other = p.input(value.shape, "float16")
    return made(moved.format("xp.maximum(within({0}, -99, 99).astype('float16'), {1})"), x, other)


def rounded(p, x, value):
    """bfloat16 has whole numbers only up to 256, so many of these are rounded, and some are ties."""
    if p.smooth or not x.exact:
        return None
    return made(f"({{}}.astype('float32') * {p.rng.choice([1, 87, 259])}).astype('bfloat16').astype('float32')", x)


def column_totals(p, x, value):
    """Work on rows that a reduction down the columns can join, as in the gradient of a layer norm."""
    if value.ndim < 2 or value.dtype.kind not in "fi":
        return None
    rows = p.assign(made(f"{{0}} - xp.{p.rng.choice(['max', 'min'])}({{0}}, axis=-1, keepdims=True)", x))
    axes = tuple(range(p.rng.randint(1, value.ndim - 1)))
    p.assign(made(f"xp.{p.rng.choice(['sum', 'max', 'min'])}({{}}, axis={axes})", rows))
    return made(f"xp.sum({{}} * xp.ones_like({{}}) + 1, axis={axes})", x, rows)


def pairs(p, x, value):
    """An array that is large only through broadcasting, reduced both ways."""
    if value.ndim != 1 or value.size**2 > p.most_elements or value.dtype.kind not in "fi":
        return None
    gaps = p.assign(made("abs({0}[:, None] - {0}[None, :])", x))
    return made("{0}.sum(axis=0) + {0}.max(axis=1)", gaps)


def masked(p, x, value):
    """These have sizes that only the device knows."""
    if not value.ndim:
        return None
    mask = p.declare(p.data.random(value.shape[: p.rng.randint(1, value.ndim)]) < p.rng.choice([0, 0.5, 0.5, 1]))
    forms = ["{0}[{1}]", "put({0}, {1}, {0}[{1}][::-1])", "add_at({0}, {1}, {0}[{1}])"]
    if x.exact and not p.smooth:
        forms += ["{0}[{0} > 0]", f"xp.nonzero({{0}})[{p.rng.randrange(value.ndim)}]"]
        forms += [
            "xp.unique(within({0}, -9999, 9999))",
            "xp.bincount(within(abs({0}), 0, 99).flatten().astype('int32'))",
        ]
    if np.ndim(p.value(mask)) == 1:
        forms += ["xp.repeat({0}, 2 * {1}.astype('int32'), axis=0)"]
    return made(p.rng.choice(forms), x, mask)


def rows_written(p, x, value):
    """A scatter that can compute its own update, which may read the array that it changes."""
    if not value.ndim or not value.size:
        return None
    rows = p.declare(p.data.integers(-len(value), len(value), len(value)))
    update = p.rng.choice(["{0}[{1}] * {2}", "{0}[::-1] + {2}", "xp.broadcast_to({2}, {0}.shape) * 2"])
    other = p.partner(value.shape, value.dtype.name)
    return made(f"{p.rng.choice(['put', 'add_at'])}({{0}}, {{1}}, like({update}, {{0}}))", x, rows, other)


def compressed(p, x, value):
    """The planner must guess the size of one axis, and be right whatever it turns out to be."""
    axis = p.rng.randrange(value.ndim)
    mask = p.declare(p.data.random(value.shape[axis]) < p.rng.choice([0, 0.1, 0.5, 1]))
    return made(f"xp.compress({{1}}, {{0}}, axis={axis})", x, mask)


def with_sizes_from_the_device(style):
    return style._replace(operations=[*style.operations, masked, compressed, compressed])


def with_ragged_lanes(style):
    """Under vmap, a mask gives each lane its own size."""
    return style._replace(operations=[*style.operations, *[masked, compressed] * 4])


EVERYTHING = Style(
    [*OPERATIONS, repeated, repeated, diagonal, pooled, halved, rounded, column_totals, pairs], nesting=6
)
# Reductions and writes that meet on the same few arrays, which is where the planner has most choices.
MATRICES = Style(
    [operations.reduction, operations.binary] * 3
    + [
        operations.unary,
        operations.normalise,
        operations.logarithm,
        operations.view,
        operations.product,
        operations.ordered,
    ]
    + [operations.join, operations.write, rows_written, column_totals, column_totals, pairs],
    ranks=(2, 2, 2, 3, 3, 4),
    sizes=(1, 2, 3, 4, 5, 9, 13, 16, 21, 33, 40, 70, 130, 301, 1031),
)
