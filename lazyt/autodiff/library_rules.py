"""The reverse-mode rules of library routines."""

from collections.abc import Callable, Sequence

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, location
from lazyt.core.library_calls import (
    CONVOLUTIONS,
    along_last_axis,
    call,
    convolution,
    diagonal_offsets,
    identity_like,
    other_convolutions,
    parts,
)
from lazyt.core.scalar_ops import apply

Arrays = Sequence[Variable]
_TRANSPOSED = {"solve": "solve", "solve_lower": "solve_upper", "solve_upper": "solve_lower"}


def pull_back(node: Variable, g: Variable) -> Sequence[Variable | None]:
    if prim.runs_python(node):
        return node.attr.python.pull_back(node, g)
    if node.attr.name in CONVOLUTIONS:
        return _convolution(node, g)
    return _RULES[node.attr.name](node, parts(node, g), parts(node, node), *prim.data_operands(node))


def _convolution(node: Variable, g: Variable) -> list[Variable]:
    operands = dict(zip(other_convolutions(node.attr.name), node.operands))
    given, (sliding,) = operands | {node.attr.name: g}, node.attr.options
    return [convolution(name, given, sliding, prim.sizes(x), x.broadcastable) for name, x in operands.items()]


def _where(condition: Variable, x: Variable | float, y: Variable | float = 0) -> Variable:
    return apply("where", condition, x, y)


def _over(x: Variable, gap: Variable) -> Variable:
    """x / gap, where 0 / 0 is 0: a repeated or zero value does no harm if the cost ignores its vectors."""
    return _where(apply("equal", x, 0) & apply("equal", gap, 0), 0, x / gap)


def _diagonal(values: Variable, square: Variable) -> Variable:
    return _where(apply("equal", diagonal_offsets(square), 0), values[..., None, :])


def _symmetric(x: Variable) -> Variable:
    return (x + x.mT) / 2


def _solve(node: Variable, g: Arrays, x: Arrays, a: Variable, b: Variable) -> list[Variable]:
    name = node.attr.name
    (by_b,) = call(_TRANSPOSED[name], a.mT, g[0])
    by_a, above = -prim.matmul(by_b, x[0].mT), diagonal_offsets(a)
    return [by_a if name == "solve" else _where(above <= 0 if name == "solve_lower" else above >= 0, by_a), by_b]


def _cholesky(node: Variable, g: Arrays, factors: Arrays, a: Variable) -> list[Variable]:
    upper, above = factors[0].mT, diagonal_offsets(a)
    inner = prim.matmul(upper, _where(above <= 0, g[0]))
    (half,) = call("solve_upper", upper, _where(above < 0, inner, _where(above > 0, 0, inner / 2)))
    return [_symmetric(call("solve_upper", upper, half.mT)[0])]


def _inverse_transposed(a: Variable) -> Variable:
    return call("solve", a.mT, identity_like(a))[0]


def _det(node: Variable, g: Arrays, det: Arrays, a: Variable) -> list[Variable]:
    """The cofactors. A singular matrix has them too, though it has no inverse to get them from."""
    u, _, vh = map(prim.stop_gradient, call("svd", a))
    # In these fixed bases the matrix is diagonal, which gives its cofactors and their first derivatives.
    turned = prim.matmul(prim.matmul(u.mT, a), vh.mT)
    is_diagonal = apply("equal", diagonal_offsets(a), 0)
    values = _where(is_diagonal, turned).sum(-1)[..., None, None, :]
    others = _where(is_diagonal[..., None, :] | is_diagonal[..., None, :, :], 1, values).prod(-1)
    sign = call("det", prim.matmul(u, vh))[0][..., None, None]
    by_svd = prim.like(sign * prim.matmul(prim.matmul(u, others * _where(is_diagonal, 1, -turned.mT)), vh), a)
    by_inverse = prim.like(det[0][..., None, None] * _inverse_transposed(a), a)
    return [g[0][..., None, None] * prim.ifelse(apply("equal", det[0], 0).any(), by_svd, by_inverse)]


def _eigh(node: Variable, g: Arrays, factors: Arrays, a: Variable) -> list[Variable]:
    values, vectors = factors
    turn = prim.matmul(vectors.mT, g[1])
    inner = _over((turn - turn.mT) / 2, values[..., None, :] - values[..., None]) + _diagonal(g[0], a)
    return [prim.matmul(prim.matmul(vectors, inner), vectors.mT)]


def _leading(node: Variable, g: Variable, factor: Variable, count: Variable) -> tuple[Variable, Variable]:
    """The first columns of a square factor. The rest are any basis of what is left, so they have no derivative."""
    if node.attr.name not in ("full_svd", "full_qr"):
        return g, factor
    message = f"the extra columns of {node.attr.name} at {location(node)} have no derivative: ask for the reduced form"
    first, rest, by_rest = factor[..., :count], factor[..., count:], g[..., count:]
    # Zero whenever the check passes. It makes forward mode turn the rest so as to stay orthogonal to the first.
    turn = prim.matmul(rest, prim.matmul(by_rest.mT, first))
    return prim.checked(g[..., :count] - turn, abs(by_rest) > 0, ValueError, message), first


def _svd(node: Variable, g: Arrays, factors: Arrays, a: Variable) -> list[Variable]:
    s = factors[1]
    count, row, column = prim.size(s, s.ndim - 1), s[..., None, :], s[..., None]
    turns, outside = [], []
    sides = [_leading(node, g[0], factors[0], count), _leading(node, g[2].mT, factors[2].mT, count)]
    for by_side, side in sides:
        turn = prim.matmul(side.mT, by_side)
        turns.append(_over(turn - turn.mT, row * row - column * column))
        outside.append(_where(count < prim.size(side, a.ndim - 2), _over(by_side - prim.matmul(side, turn), row)))
    (_, u), (_, v) = sides
    inner = turns[0] * row + column * turns[1] + _diagonal(g[1], turns[0])
    return [prim.matmul(prim.matmul(u, inner) + outside[0], v.mT) + prim.matmul(u, outside[1].mT)]


def _singular_values(node: Variable, g: Arrays, values: Arrays, a: Variable) -> list[Variable]:
    u, _, vh = call("svd", a)
    return [prim.matmul(u * g[0][..., None, :], vh)]


def _qr(node: Variable, g: Arrays, factors: Arrays, a: Variable) -> list[Variable]:
    """The columns of a wide matrix beyond its leading square are only multiplied by Q."""
    count = apply("minimum", *prim.sizes(a)[-2:])
    by_q, q = _leading(node, g[0], factors[0], count)
    r, by_r, by_rest = factors[1][..., :count, :count], g[1][..., :count, :count], g[1][..., :count, count:]
    by_q += prim.matmul(a[..., count:], by_rest.mT)
    inner = prim.matmul(r, by_r.mT) - prim.matmul(by_q.mT, q)
    mirrored = _where(diagonal_offsets(inner) <= 0, inner, inner.mT)
    (by_square,) = call("solve_upper", r, (by_q + prim.matmul(q, mirrored)).mT)
    return [prim.concat([by_square.mT, prim.matmul(q, by_rest)], a.ndim - 1)]


def _sort(node: Variable, g: Arrays, ordered: Arrays, x: Variable) -> list[Variable]:
    positions = along_last_axis(x, call("argsort", x)[0])
    return [prim.scatter(prim.filled_like(x, 0), g[0], range(x.ndim), positions, "add")]


_RULES: dict[str, Callable[..., list[Variable]]] = {
    "solve": _solve,
    "solve_lower": _solve,
    "solve_upper": _solve,
    "cholesky": _cholesky,
    "det": _det,
    "slogdet": lambda node, g, results, a: [g[1][..., None, None] * _inverse_transposed(a)],
    "eigh": _eigh,
    "svd": _svd,
    "full_svd": _svd,
    "singular_values": _singular_values,
    "qr": _qr,
    "full_qr": _qr,
    "sort": _sort,
}
