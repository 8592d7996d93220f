"""The operation that adds a loop to a random program."""

import numpy as np

from property.operations import integer
from property.programs import Term, is_modest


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
