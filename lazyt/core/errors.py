"""The exceptions that are particular to lazyt, and words that messages about its primitives share."""

PLAIN_NAMES = {
    **dict.fromkeys(["less", "less_equal", "equal", "not_equal"], "comparison"),
    **dict.fromkeys(["gather", "slice"], "indexed part"),
    "broadcast": "array made",
    "iota": "range",
    "input": "unnamed input",
}


def not_a_name(given: object) -> TypeError:
    return TypeError(
        f"a placeholder takes a name, not {given!r:.40}: its sizes come with each call. "
        "For an array with values, use T.constant or lazyt.shared"
    )


class MissingInputError(ValueError):
    """An expression needs a placeholder that is not among the function's inputs."""


class UnusedInputError(ValueError):
    """A function's input is listed twice, or no output or update needs it."""


class DisconnectedInputError(ValueError):
    """A gradient was asked for a variable that the cost does not depend on."""


class NullTypeGradError(TypeError):
    """A derivative was asked for through an operation that has none."""


class GradientError(AssertionError):
    """`verify_grad` found a gradient that finite differences contradict."""
