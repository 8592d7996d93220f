"""The table of kernel operations in LLVM IR, and polynomials."""

from collections.abc import Callable, Sequence

from lazyt.core.dtypes import FLOATS, ITEMSIZE
from lazyt.core.scalar_ops import OPS
from lazyt.cpu_gen import jit
from lazyt.cpu_gen.builder import Function, Register, constant, suffix, type_of
from lazyt.fusion.index import Atom, Call, Index
from lazyt.fusion.kernel import neutral

# For floats, signed integers and unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", "shl"),
    "right_shift": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    "absolute": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "roundeven",
    "multiply_add": "fmuladd",
}


def _kind(dtype: str) -> int:
    return 0 if dtype in FLOATS else 1 if dtype.startswith("int") else 2


def operation(f: Function, op: str, dtype: str, operands: Sequence[Register]) -> Register:
    operands = f.matched(*operands)
    x, y = operands[0], operands[-1]
    if op in _INSTRUCTIONS:
        return f.binary(_INSTRUCTIONS[op][_kind(x.dtype)], x, y)
    if op in _INTRINSICS:
        return f.call(f"llvm.{_INTRINSICS[op]}.{suffix(dtype, x.lanes)}", operands, dtype, x.lanes)
    match op:
        case "where":
            return f.select(*operands)
        case "negative":
            return f.emit(f"fneg {x}", dtype, x.lanes)
        case "cast":
            return cast(f, x, dtype)
        case "bitcast":
            return f.convert("bitcast", x, dtype)
        case "maximum" | "minimum":
            chosen = f.select(operation(f, "less", "bool", [y, x] if op == "maximum" else [x, y]), x, y)
            return f.select(f.binary("fcmp uno", x, x), x, chosen) if dtype in FLOATS else chosen
        case "rarely_sin" | "rarely_cos":
            return _rarely(f, op.removeprefix("rarely_"), *operands)
    return _library_call(f, f"{OPS[op].library}{'f' if dtype == 'float32' else ''}", operands)


def _rarely(f: Function, op: str, is_needed: Register, x: Register, otherwise: Register) -> Register:
    """where(is_needed, op(x), otherwise), which calls the library only for a vector with a lane that needs it."""
    slot = f.variable(otherwise)
    with f.when(f.call("llvm.expect.i1", [any_lane(f, is_needed), constant(False, "bool")], "bool")):
        f.store(f.select(is_needed, operation(f, op, x.dtype, [x]), otherwise), slot)
    return f.load(slot, x.dtype, x.lanes)


def cast(f: Function, x: Register, dtype: str) -> Register:
    source, target = _kind(x.dtype), _kind(dtype)
    if type_of(x.dtype) == type_of(dtype):
        return x._replace(dtype=dtype)
    grows = x.dtype == "bool" or ITEMSIZE[x.dtype] < ITEMSIZE[dtype]
    if not source and not target:
        return f.convert("fpext" if grows else "fptrunc", x, dtype)
    if not target:
        return f.convert("sitofp" if source == 1 else "uitofp", x, dtype)
    if not source:
        whole = f.convert("fptosi" if target == 1 else "fptoui", x, dtype)
        return f.emit(f"freeze {whole}", dtype, x.lanes)  # out of range is an arbitrary number, not poison
    return f.convert(("sext" if source == 1 else "zext") if grows else "trunc", x, dtype)


def _library_call(f: Function, name: str, operands: Sequence[Register]) -> Register:
    """Scalars go through the vector routine too, so that a value has the same bits wherever it is computed."""
    dtype, lanes = operands[0].dtype, operands[0].lanes
    unit = jit.vector_unit()
    width = unit.bytes // ITEMSIZE[dtype]
    routine = f"_ZGV{unit.libmvec_letter}N{width}{'v' * len(operands)}_{name}"
    if not jit.address_of(routine):
        routine, width = name, 1
    parts = []
    for first in range(0, lanes, width):
        chosen = [min(first + k, lanes - 1) for k in range(width)]
        pieces = [f.widened(x, width) if lanes == 1 else f.shuffle(x, chosen) for x in operands]
        parts.append(f.call(routine, pieces, dtype, width, pure=True))
    if width == 1 and lanes > 1:
        result = Register("poison", dtype, lanes)
        for k, part in enumerate(parts):
            result = f.emit(f"insertelement {result}, {part}, i64 {k}", dtype, lanes)
        return result
    while len(parts) > 1:
        parts = [f.shuffle(a, range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2])]
    return parts[0] if parts[0].lanes == lanes else f.shuffle(parts[0], range(lanes))


def any_lane(f: Function, condition: Register) -> Register:
    mask = f.emit(f"bitcast {condition} to i{condition.lanes}", "bool")
    return f.emit(f"icmp ne i{condition.lanes} {mask.name}, 0", "bool")


def across_lanes(f: Function, combine: str, x: Register) -> Register:
    while (half := x.lanes // 2) > 0:
        x = operation(f, combine, x.dtype, [f.shuffle(x, range(half)), f.shuffle(x, range(half, 2 * half))])
    return x


def along_lanes(f: Function, combine: str, start: Register, x: Register) -> Register:
    """Running totals from `start`. Floats are taken one by one, so that a sum of positive terms never falls."""
    lanes = range(x.lanes)
    if x.dtype in FLOATS:
        total, totals = start, x
        for k in lanes:
            total = operation(f, combine, x.dtype, [total, f.shuffle(x, [k])])
            totals = f.emit(f"insertelement {totals}, {total}, i64 {k}", x.dtype, x.lanes)
        return totals
    nothing = f.widened(constant(neutral(combine, x.dtype).attr, x.dtype), x.lanes)
    for gap in (1 << power for power in range(x.lanes.bit_length() - 1)):
        x = operation(
            f, combine, x.dtype, [x, f.shuffle(x, [k - gap if k >= gap else x.lanes for k in lanes], nothing)]
        )
    return operation(f, combine, x.dtype, [start, x])


def polynomial(f: Function, index: Index, lookup: Callable[[Atom], Register]) -> Register:
    result = None
    for monomial, coefficient in index.ordered_terms():
        term = None if coefficient == 1 and monomial else constant((coefficient + 2**63) % 2**64 - 2**63)
        for atom in monomial:
            factor = _call(f, atom, lookup) if isinstance(atom, Call) else lookup(atom)
            term = factor if term is None else f.multiply(term, factor)
        result = term if result is None else f.add(result, term)  # type: ignore[arg-type]
    return result or constant(0)


def _call(f: Function, call: Call, lookup: Callable[[Atom], Register]) -> Register:
    x, y = (polynomial(f, argument, lookup) for argument in call.arguments)
    if call.function != "floordiv":
        return f.minimum(x, y) if call.function == "min" else f.maximum(x, y)
    if call.axes:
        return f.binary("udiv", x, f.maximum(y, 1))
    divisor = f.select(f.equal(y, 0), 1, y)
    quotient = f.binary("sdiv", x, divisor)
    rest = f.subtract(x, f.multiply(quotient, divisor))
    rounded_up = f.select(f.equal(rest, 0), constant(False, "bool"), f.less(f.binary("xor", rest, divisor), 0))
    return f.select(f.equal(y, 0), 0, f.select(rounded_up, f.subtract(quotient, 1), quotient))
