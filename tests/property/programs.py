"""Random programs, as Python source that runs in either of the namespaces.

Each line is run on NumPy as it is drawn, so that later lines can depend on its shape and dtype.
"""

import math
from typing import NamedTuple

import numpy as np

from property.namespaces import NUMPY

DTYPES = ["float32"] * 5 + ["float64"] * 3 + ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64"]
LARGEST_VALUE = 2000  # keeps whole-number arithmetic exact in float32


class Term(NamedTuple):
    """An expression. It is `exact` if no rounding went into it, so that it may be compared or used as an index."""

    text: str
    exact: bool = True


class Style(NamedTuple):
    """What programs are drawn from. `nesting` is the weight of a scan among the operations of a step."""

    operations: list
    most_lines: int = 14
    nesting: int = 1
    ranks: tuple = (0, 1, 1, 2, 2, 2, 3)
    sizes: tuple = (0, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 17, 33, 70, 301, 20011)


class Program:
    """With `smooth`, data are float64 reals and every step is differentiable there; otherwise small whole numbers."""

    def __init__(self, rng, most_elements, smooth, style):
        self.rng, self.most_elements, self.smooth, self.style = rng, most_elements, smooth, style
        self.data = np.random.default_rng(rng.randrange(2**32))
        self.sizes = [rng.choice(style.sizes[smooth:]) for _ in range(3)]
        self.values, self.inputs, self.lines, self.terms = dict(NUMPY), {}, [], []
        self.has_special_values = not smooth and rng.random() < 0.3

    def __repr__(self):
        declared = [f"# {name}: {array.dtype}{array.shape}" for name, array in self.inputs.items()]
        return "\n".join(["", *declared, *self.lines])

    def value(self, term):
        with np.errstate(all="ignore"):
            return np.asarray(eval(term.text, self.values))

    def shape(self):
        shape = [self.rng.choice(self.sizes) for _ in range(self.rng.choice(self.style.ranks))]
        while math.prod(max(n, 1) for n in shape) > self.most_elements:
            shape[shape.index(max(shape))] = self.rng.choice([2, 3, 6])
        return tuple(shape)

    def declare(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = np.asarray(array)
        return Term(name, not (self.smooth and array.dtype.kind == "f"))

    def input(self, shape, dtype=None):
        dtype = "float64" if self.smooth else dtype or self.rng.choice(DTYPES)
        array = self.data.normal(size=shape) if self.smooth else self.data.integers(-3, 4, shape)
        array = np.array(np.abs(array) if str(dtype)[0] == "u" else array, dtype)
        if self.has_special_values and array.dtype.kind == "f" and array.size:
            array.flat[self.data.integers(array.size, size=2)] = self.data.choice([np.nan, np.inf, -np.inf], 2)
        if array.ndim and self.rng.random() < 0.3:
            array = (
                np.repeat(array[::-1].T, 2, axis=0).T[::-1, ..., ::2] if array.ndim > 1 else np.repeat(array, 2)[::2]
            )
        return self.declare(array)

    def pick(self):
        if not self.terms or self.rng.random() < 0.1:
            return self.input(self.shape())
        return self.rng.choice(self.terms[-3:] if self.rng.random() < 0.7 else self.terms)

    def broadcasting(self, term):
        units = [str(axis) for axis, n in enumerate(self.value(term).shape) if n == 1]
        return term._replace(text=f"unit({term.text}, {', '.join(units)})") if units else term

    def partner(self, shape, dtype=None, whole=False):
        """A term that broadcasts to `shape`, or if `whole` has it."""

        def fits(array):
            is_smaller = array.ndim <= len(shape) and all(a in (1, b) for a, b in zip(array.shape[::-1], shape[::-1]))
            return (array.shape == tuple(shape) if whole else is_smaller) and dtype in (None, array.dtype.name)

        if (known := [term for term in self.terms if fits(self.value(term))]) and self.rng.random() < 0.7:
            return self.broadcasting(self.rng.choice(known))
        if not whole:
            shape = [n if self.rng.random() < 0.7 else 1 for n in shape][self.rng.choice([0, 0, 1]) :]
        return self.input(tuple(shape), dtype)

    def grow(self, count, operations):
        """Add up to `count` lines. One that NumPy refuses, or whose result is too large, is dropped."""
        for _ in range(count):
            x = self.pick()
            try:
                term = self.rng.choice(operations)(self, x, self.value(x))
                value = term and self.value(term)
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            if term and value.size <= self.most_elements and value.ndim <= 4 and is_modest(value):
                self.assign(term)

    def assign(self, term):
        name = f"v{len(self.values)}"
        self.values[name] = self.value(term)
        self.lines.append(f"{name} = strong({term.text})")
        self.terms.append(Term(name, term.exact))
        return self.terms[-1]

    def run(self, namespace, inputs, names):
        values = namespace | inputs
        with np.errstate(all="ignore"):
            exec("\n".join(self.lines), values)
        return [values[name] for name in names]


def is_modest(value):
    return value.dtype.kind != "f" or np.abs(value[np.isfinite(value)]).max(initial=0) <= LARGEST_VALUE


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
    return made("{0} + xp.arange({0}.shape[-1]).astype({0}.dtype)", x) if value.dtype != bool else None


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


def scan(p, x, value):
    """A loop with random sequences, taps and step. States are squashed, so that errors do not grow."""
    rng, length = p.rng, p.rng.choice([1, 2, 3, 6, 9])
    dtype = "float64" if p.smooth else rng.choice(["float32", "float64"])
    if value.size > p.most_elements // 16:
        return None
    sequences, states, seen = [], [], []
    for _ in range(rng.choice([0, 1, 1, 2])):
        taps = rng.choice([[0], [0], [-1, 0], [2], [-2, 1]])
        rows = p.input(
            (length + max(0, *taps) - min(0, *taps) + rng.choice([0, 0, 2]), *value.shape[rng.randrange(2) :])
        )
        sequences.append(f"dict(input={rows.text}, taps={taps})")
        seen += [(p.value(rows)[0], rows.exact)] * len(taps)
    shapes = [value.shape, *[value.shape[1:]] * rng.randrange(2)]
    for shape in shapes:
        taps = rng.choice([[-1], [-1], [-1], [-2, -1], [-3], [-6, -1], [-2, -5]])
        initial = p.partner(shape if taps == [-1] else (-min(taps), *shape), dtype, whole=True)
        states.append(f"dict(initial={initial.text}, taps={taps})")
        seen += [(p.value(initial) if taps == [-1] else p.value(initial)[0], False)] * len(taps)

    outer_lines, outer_terms = p.lines, p.terms
    p.lines, p.terms, parameters = [], list(outer_terms), []
    for array, exact in [*seen, (np.array(0), True)]:
        parameters.append(name := f"v{len(p.values)}")
        p.values[name] = array
        p.terms.append(Term(name, exact))
    p.terms.pop()
    try:
        p.grow(rng.randrange(5), p.style.operations + [scan] * p.style.nesting * (len(outer_lines) < 2))
        new = []
        for shape in shapes:
            own = [name for name, (array, _) in zip(parameters, seen) if array.shape == shape][-1]
            inner = rng.choice(p.terms[len(outer_terms) :]).text
            mixed = f"0.5 * {own} + {p.partner(shape).text} - {inner}.sum() / {p.most_elements}"
            new.append(f"xp.sin({mixed}).astype({dtype!r})")
        last = p.terms[-1].text
        stop = (
            f", until({parameters[-1]} >= {p.declare(np.array(rng.randrange(length + 1))).text})"
            if rng.random() < 0.4
            else ""
        )
        body = [*p.lines, f"return [{', '.join(new)}, {parameters[-1]} + 1, {last}]{stop or ','}"]
    finally:
        p.lines, p.terms = outer_lines, outer_terms
    steps = integer(p, length) if not sequences or rng.random() < 0.4 else None
    info = ", ".join([*states, "dict(initial=np.int64(0), taps=[-1])", "None"])
    name = f"v{len(p.values)}"
    options = (
        f"sequences=[{', '.join(sequences)}], outputs_info=[{info}], n_steps={steps}, "
        f"go_backwards={rng.random() < 0.3}, checkpoint={rng.choice([None] * 8 + [2, 4])}"
    )
    lines = [
        f"def step({', '.join(parameters)}):",
        *(f"    {line}" for line in body),
        f"{name} = scan(step, {options})",
    ]
    with np.errstate(all="ignore"):
        exec("\n".join(lines), p.values)
    if not all(map(is_modest, p.values[name])):
        return None
    p.lines += lines
    reads = [Term(f"{name}[{k}]{rng.choice(['', '', '[-1]'])}", False) for k in (len(shapes) + 1, len(shapes) - 1, 0)]
    for read in reads[:-1]:
        p.assign(read)
    return reads[-1]
