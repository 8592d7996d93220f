"""How Triton writes each kernel operation, type and constant."""

import math
from collections.abc import Sequence

import numpy as np

from lazyt.core.dtypes import FLOATS, ITEMSIZE
from lazyt.core.scalar_ops import OPS
from lazyt.fusion.kernel import Value

STORED_AS = {"bool": "uint8", "bfloat16": "uint16"}
_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "quotient": "{} // {}",
    "rem": "{} % {}",
    "absolute": "tl.abs({})",
    "maximum": "tl.maximum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "where": "tl.where({}, {}, {})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "trunc": "libdevice.trunc({})",
    "rint": "libdevice.rint({})",
    "sqrt": "tl.sqrt({})",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
}
_ROUNDED_FLOAT32 = {"divide": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}  # the plain forms are approximate


def spell(op: str, dtype: str, operands: Sequence[str]) -> str:
    if op == "cast":
        return f"{operands[0]}.to({type_of(dtype)})"
    if op == "bitcast":
        return f"{operands[0]}.to({type_of(dtype)}, bitcast=True)"
    if op == "negative":  # Triton 3.6 subtracts from zero, which loses the sign of zero; a product keeps that of NaN
        bits = f"uint{8 * ITEMSIZE[dtype]}"
        sign = f"tl.full((), {2 ** (8 * ITEMSIZE[dtype] - 1):#x}, tl.{bits})"
        return spell("bitcast", dtype, [f"({spell('bitcast', bits, operands)} ^ {sign})"])
    if dtype == "float32" and op in _ROUNDED_FLOAT32:
        return _ROUNDED_FLOAT32[op].format(*operands)
    return (
        _SPELLINGS[op].format(*operands) if op in _SPELLINGS else f"libdevice.{OPS[op].library}({', '.join(operands)})"
    )


def type_of(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{STORED_AS.get(dtype, dtype)}"


def literal(value: Value, shape: str = "()") -> str:
    """Always typed, since Triton rounds a bare float to float32."""
    number = value.attr
    if value.dtype in FLOATS and number == 0 and math.copysign(1, number) < 0:
        return f"tl.full({shape}, 0.0, tl.{value.dtype}) * -1.0"
    text = str(np.dtype(value.dtype).type(number)) if value.dtype in FLOATS else str(int(number))
    return f"tl.full({shape}, {text if math.isfinite(number) else f'float({text!r})'}, {type_of(value.dtype)})"
