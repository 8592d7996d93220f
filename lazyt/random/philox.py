"""Random bits as a pure function of a 64-bit state and an element's position: Philox2x32-10.

The generator is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Its two-word form wastes
least, since each element of a fused kernel computes a block of its own.
"""

from collections.abc import Sequence
from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable
from lazyt.tensor.elementwise import cast
from lazyt.tensor.shaping import product

ROUNDS = 10
MULTIPLIER = 0xD256D193
KEY_INCREMENT = 0x9E3779B9
LOW_WORD = 0xFFFFFFFF
CALL_INCREMENT = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples stay far apart
STEP_MULTIPLIER = 6364136223846793005  # Knuth's: no small step numbers of nested loops cancel each other


def philox(first: Variable, second: Variable, key: Variable) -> tuple[Variable, Variable]:
    """The block for a counter of two words. Each word is the low half of a uint64, which spares conversions."""
    for number in range(ROUNDS):
        wide = (first & LOW_WORD) * MULTIPLIER
        first, second = (wide >> 32) ^ second ^ (key + number * KEY_INCREMENT), wide
    return first & LOW_WORD, second & LOW_WORD


def is_random_state(node: Variable) -> bool:
    """Whether `node` is the `rng` of a draw."""
    return node.op is Op.SHARED and "is_random_state" in node.__dict__


def advanced(state: Variable) -> Variable:
    """The state for the next call."""
    return state + CALL_INCREMENT


def branched(state: Variable, number: Any) -> Variable:
    """The state for one step of a loop, or for one of the parts of a draw."""
    return (state + cast(number, "uint64")) * STEP_MULTIPLIER


def words(state: Variable, shape: Sequence[Variable]) -> tuple[Variable, Variable]:
    """Two arrays of random 32-bit words. States with one key are 2**32 or more apart, so their counters are too."""
    # A loop takes a reshaped count as a constant, which its lanes can slice. It would keep a bare one in its body.
    positions = prim.reshape(prim.iota(product(shape)), shape)
    counter = state + cast(positions, "uint64")
    return philox(counter, counter >> 32, state)


def fraction(bits: Variable, width: int, dtype: str) -> Variable:
    """Integers of `width` bits as floats strictly between 0 and 1."""
    kept = min(width, 23 if dtype == "float32" else 52)
    whole = cast(bits >> (width - kept), "int32" if kept < 32 else "int64")
    return (cast(whole, dtype) + 0.5) * 2.0**-kept


def wide_word(state: Variable, shape: Sequence[Variable]) -> Variable:
    """An array of random 64-bit integers."""
    first, second = words(state, shape)
    return (first << 32) | second


def unit(state: Variable, shape: Sequence[Variable], dtype: str = "float64") -> Variable:
    """An array that is uniform strictly between 0 and 1."""
    if dtype == "float32":
        return fraction(words(state, shape)[0], 32, dtype)
    return fraction(wide_word(state, shape), 64, dtype)
