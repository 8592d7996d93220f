"""The sizes in a convolution, and the options that set them."""

import numbers
from collections.abc import Sequence
from typing import Any

from lazyt.core.library_calls import margin

Border = str | tuple[int, int]  # "half", "full", or the zeros before and after an axis


def positive_integers(given: Any, count: int, what: str) -> tuple[int, ...]:
    """One for each of `count` axes; None means ones."""
    listed = [1] * count if given is None else list(given) if hasattr(given, "__iter__") else []
    if len(listed) != count or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in listed):
        raise ValueError(f"{what} must be {count} positive integers, not {given!r}")
    return tuple(map(int, listed))


def borders(border_mode: Any, count: int) -> list[Border]:
    """The border of each of `count` axes."""

    def border(mode: Any) -> Border | None:
        if isinstance(mode, str):
            return (0, 0) if mode == "valid" else mode if mode in ("half", "full") else None
        pair = mode if isinstance(mode, list | tuple) else (mode, mode)
        is_valid = len(pair) == 2 and all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in pair)
        return (int(pair[0]), int(pair[1])) if is_valid else None

    modes = border_mode if isinstance(border_mode, list | tuple) else [border_mode] * count
    found = [side for side in map(border, modes) if side is not None]
    if not len(modes) == len(found) == count:
        raise ValueError(
            f'border_mode must be "valid", "half", "full", a count of zeros, or a count or a pair of counts for each '
            f"of {count} axes, not {border_mode!r}"
        )
    return found


def reach_and_room(image: Any, kernel: Any, border: Border, dilation: int) -> tuple[Any, Any]:
    """The elements that a dilated filter spans along an axis, and those of the padded image."""
    reach = (kernel - 1) * dilation + 1
    return reach, image + (2 * margin(border, reach) if isinstance(border, str) else sum(border))


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Sequence[int], filter_dilation: Any = None
) -> tuple[Any, ...]:
    """From sizes that are numbers, symbolic, or None for unknown."""
    count, shape = len(subsample), [image_shape[0], kernel_shape[0]]
    dilations = positive_integers(filter_dilation, count, "filter_dilation")
    for axis, border in enumerate(borders(border_mode, count)):
        image, kernel = image_shape[2 + axis], kernel_shape[axis - count]
        if image is None or kernel is None:
            shape.append(None)
        else:
            reach, room = reach_and_room(image, kernel, border, dilations[axis])
            shape.append((room - reach) // subsample[axis] + 1)
    return tuple(shape)
