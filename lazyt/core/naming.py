"""Phrases that error messages share."""

from lazyt.core.dtypes import Strength
from lazyt.core.expr import Op, Variable, describe, is_operation, location, walk


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def located(node: Variable) -> str:
    """A node and its line, for an error whose traceback will not show where it was built."""
    text = describe(node)
    return text if text.endswith(location(node)) else f"{text} from {location(node)}"


def written_axis(node: Variable, axis: int) -> tuple[Variable, int]:
    """The same axis, before the conversions that users did not write."""
    while node.name is None:
        if node.op is Op.DIMSHUFFLE and node.attr[axis] is not None:
            axis = node.attr[axis]
        elif node.op not in (Op.PATTERN, Op.POSITION) and not is_operation(node, "cast"):
            break
        node = node.operands[0]
    return node, axis


def source_of_dtype(value: Variable) -> str:
    """A sentence on where `value` gets its dtype, if that is from one of its leaves."""
    for node in walk([value])[:-1]:
        if not node.operands and node.type.element == (value.dtype, Strength.STRONG):
            return f". The {value.dtype} may come from {located(node)}"
    return ""


def why_missing(placeholder: Variable) -> str:
    if "step_argument" in vars(placeholder):
        return (
            f"the outputs or updates use an argument of the step of the scan at {location(placeholder)}, "
            "which exists only inside that step: return what you need from the step as another output"
        )
    return (
        f"the outputs or updates need {located(placeholder)}, which is not among the inputs or givens: "
        "list it as an input, or in eval's dict, or pass it as an argument under jit"
    )
