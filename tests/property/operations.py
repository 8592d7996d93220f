"""The basic operations of random programs. Each takes the program, a term and its value, and gives a term or None."""

import math

import numpy as np

from property.programs import DTYPES, Term


def made(template, *terms, exact=True):
    return Term(template.format(*(term.text for term in terms)), exact and all(term.exact for term in terms))


def unary(p, x, value):
    if value.dtype.kind == "f" and p.rng.random() < 0.6:
        forms = [
            "xp.tanh({})",
            "xp.sin({})",
            "xp.exp(-xp.square({}))",
            "xp.log1p(xp.square({}))",
            "xp.sqrt(1 + {} ** 2)",
        ]
        return made(p.rng.choice(forms), x, exact=False)
    forms = ["-{}", "abs({})", "{} * 2", "1 - {}", "xp.power({}, 2)", "xp.zeros_like({})", "xp.ones_like({0}) + {0}"]
    if x.exact and not p.smooth:
        forms += ["xp.sign({})", "xp.isnan({})", "~{}", "{} > 0", "{} // 2", "{} % 3", "xp.clip({}, 0, 2)"]
        forms += (
            [f"within({{}}, 0, 100).astype({p.rng.choice(DTYPES)!r})"] * 3
            if np.all(np.isfinite(value) & (value >= 0) & (value < 100))
            else []
        )
    return made(p.rng.choice(forms), x)


def binary(p, x, value):
    x, y = p.rng.sample([p.broadcasting(x), p.partner(value.shape)], 2)
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} + {}", "{} * {}"]
    if x.exact and y.exact and not p.smooth:
        forms += [
            "xp.maximum({}, {})",
            "xp.minimum({}, {})",
            "{} < {}",
            "{} >= {}",
            "xp.equal({}, {})",
            "{} & {}",
            "{} ^ {}",
        ]
        forms += ["{} // {}", "{} % {}"]
    if value.dtype.kind == "f" and p.rng.random() < 0.15:
        return made("{} / (1.5 + xp.square({}.astype('float64')))", x, y, exact=False)
    return made(p.rng.choice(forms), x, y)


def select(p, x, value):
    condition = p.declare(p.data.random(value.shape[p.rng.randrange(2) :]) < 0.5)
    return made("xp.where({}, {}, {})", condition, *p.rng.sample([p.broadcasting(x), p.partner(value.shape)], 2))


def branch(p, x, value):
    """Each side has work of its own, and the two may differ in shape."""
    condition = p.declare(np.array(p.rng.random() < 0.5))
    other = p.partner(value.shape, whole=True) if p.rng.random() < 0.7 else x
    sides = [unary(p, x, value), unary(p, other, p.value(other))]
    if value.ndim and p.rng.random() < 0.3:
        sides[1] = made("({})[1:]", sides[1])
    return made("ifelse({}, strong({}), strong({}))", condition, *p.rng.sample(sides, 2))


def ordered(p, x, value):
    names = ["cumsum", "sort"] + ["argsort"] * (x.exact and not p.smooth)
    name = p.rng.choice(names)
    if name == "cumsum" and value.size > 1000:
        return None  # one step for each element is slow to interpret
    options = "" if name == "cumsum" else ", kind='stable'"
    return made(f"xp.{name}({{}}, axis={p.rng.choice([None, *range(value.ndim)])}{options})", x)


def solve(p, x, value):
    """The matrix is diagonally dominant, so that errors do not grow."""
    if value.dtype.kind != "f" or value.ndim != 2 or not 0 < len(value) <= 8 or p.has_special_values:
        return None
    rows = f"xp.arange(within({x.text}.shape[0], 1, 9))"
    matrix = f"xp.sin({{0}} @ {{0}}.T).astype('float64') + 10 * xp.equal({rows}[:, None], {rows}[None, :])"
    return made(f"xp.linalg.solve({matrix}, {{0}}.astype('float64'))", x, exact=False)


def logarithm(p, x, value):
    """The forms that rewrites make stable, on arguments small enough for NumPy to take them as written."""
    if value.dtype.kind != "f" or not value.size or not np.abs(value).max() < 10:
        return None
    forms = ["xp.log(1 + xp.exp({0}))", "1 / (1 + xp.exp(-{0}))", "xp.log(1 / (1 + xp.exp(-{0})))"]
    forms += ["xp.log(xp.exp({0}) + xp.exp(-{0}))", "xp.log(xp.sum(xp.exp({0})))"]
    for axis in range(value.ndim):
        total = f"xp.sum(xp.exp({{0}}), axis={axis}, keepdims=True)"
        forms += [f"xp.log({total})", f"xp.exp({{0}}) / {total}", f"xp.log(xp.exp({{0}}) / {total})"]
    return made(p.rng.choice(forms).format("within({0}, -10, 10)"), x, exact=False)


def reduction(p, x, value):
    axes = tuple(axis for axis in range(value.ndim) if p.rng.random() < 0.5) or None
    names = ["sum", "sum", "sum", "mean", "var", "max", "min"]
    names += ["prod"] if value.size < 8 else []
    names += ["any", "all", "argmax", "argmin"] if x.exact and not p.smooth else []
    name = p.rng.choice(names)
    if name.startswith("arg") and axes:
        axes = axes[0]
    if name in ("mean", "var") and not value.size:
        return None  # NumPy warns
    return made(f"xp.{name}({{}}, axis={axes}, keepdims={p.rng.random() < 0.5})", x, exact=name not in ("mean", "var"))


def normalise(p, x, value):
    if value.dtype.kind != "f" or not value.size:
        return None
    axis = p.rng.randrange(value.ndim)
    weights = p.assign(made(f"xp.exp({{0}} - xp.max({{0}}, axis={axis}, keepdims=True))", x, exact=False))
    return made(f"{{0}} / xp.sum({{0}}, axis={axis}, keepdims=True)", weights)


def product(p, x, value):
    columns = p.rng.choice([(), (p.rng.choice(p.sizes),), (p.rng.choice([9, 19, 40]),)])
    batch = value.shape[:-2] if columns and p.rng.random() < 0.5 else ()
    if (
        math.prod([*value.shape, *columns]) > 30 * p.most_elements
        or math.prod([value.shape[-1], *columns]) > p.most_elements
    ):
        return None
    shape = (*batch, value.shape[-1], *columns)
    if len(shape) == 2 and p.rng.random() < 0.4:
        return made("{} @ {}.T", x, p.partner(shape[::-1], value.dtype.name, whole=True))
    return made("{} @ {}", x, p.partner(shape, p.rng.choice([None, value.dtype.name]), whole=True))


def view(p, x, value):
    order = tuple(p.rng.sample(range(value.ndim), value.ndim))
    sizes = "".join(f"{x.text}.shape[{axis}], " for axis in order)
    forms = [f"xp.transpose({{}}, {order})", f"{{}}.reshape(({sizes}))", "{}.flatten()", "{}.reshape((-1, 2))", "{}.T"]
    return made(p.rng.choice([*forms, f"xp.broadcast_to({{}}, (3, *{x.text}.shape))"]), x)


def join(p, x, value):
    count = p.rng.choice([1, 1, 2, 5])
    if not value.ndim or p.rng.random() < 0.4:
        others, call, axis = [value.shape] * count, "stack", p.rng.randrange(value.ndim + 1)
    else:
        axis, call = p.rng.randrange(value.ndim), "concatenate"
        others = [
            (*value.shape[:axis], p.rng.choice([0, 1, 3, n]), *value.shape[axis + 1 :])
            for n in [value.shape[axis]] * count
        ]
    pieces = p.rng.sample([x, *(p.partner(shape, whole=True) for shape in others)], count + 1)
    return made(f"xp.{call}([{'{}, ' * len(pieces)}], axis={axis})", *pieces)


def integer(p, number):
    """A literal, a scalar argument, or a value that only the device knows."""
    kind = p.rng.random()
    if kind < 0.7:
        return str(number)
    return (
        p.declare(np.array(number, "int32")).text if kind < 0.85 else f"{p.declare(np.array([number, 0])).text}.sum()"
    )


def _key(p, shape):
    entries, index_shape = [], p.rng.choice([(3,), (11,), (2, 5), (0,)])
    for n in shape[: p.rng.randint(1, 3)]:
        kind = p.rng.random()
        if kind < 0.5:
            bounds = [integer(p, p.rng.randint(-n - 1, n + 1)) if p.rng.random() < 0.4 else "" for _ in range(2)]
            entries.append(
                ":".join([*bounds, integer(p, p.rng.choice([1, -1, 2, -3])) if p.rng.random() < 0.4 else ""])
            )
        elif kind < 0.7:
            entries.append(integer(p, p.rng.randrange(-n, n)))
        else:
            entries.append(p.declare(p.data.integers(-n, n, index_shape).astype(p.rng.choice(["int32", "int64"]))).text)
        entries += ["None"] if p.rng.random() < 0.1 else []
    return f"np.s_[{', '.join(entries or ['...'])},]"


def index(p, x, value):
    return made(f"{{}}[{_key(p, value.shape)}]", x)


def write(p, x, value):
    key = _key(p, value.shape)
    update = p.partner(p.value(Term(f"{x.text}[{key}]")).shape, value.dtype.name)
    return made(f"{p.rng.choice(['put', 'add_at'])}({{}}, {key}, {{}})", x, update)


def positions(p, x, value):
    return made("{0} + like(xp.arange({0}.shape[-1]), {0})", x) if value.dtype != bool else None


OPERATIONS = [
    unary,
    unary,
    binary,
    binary,
    binary,
    select,
    reduction,
    reduction,
    normalise,
    product,
    view,
    join,
    index,
    write,
    positions,
    branch,
    ordered,
    solve,
    logarithm,
]
