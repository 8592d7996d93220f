"""A convolution and its two transposes, as objects that hold the options and are called with the arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.core.library_calls import FILTERS, IMAGES, OUTPUTS, Sliding, convolution
from lazyt.core.scalar_ops import promoted
from lazyt.tensor.convert import as_shape, as_size, as_tensor_variable
from lazyt.tensor.elementwise import cast
from lazyt.tensor.nnet.geometry import borders, get_conv_output_shape, positive_integers, reach_and_room

Shape = Sequence[Variable]
Check = tuple[Variable, tuple[str, ...], Shape]  # a size that must not be positive, and a message around some sizes


class _Convolution:
    """`imshp` and `kshp` are the shapes that images and filters are checked against; None leaves a size open."""

    convdim: int

    def __init__(
        self,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        if unshared:
            raise NotImplementedError("unshared convolution is not supported: multiply slices of the images instead")
        self.imshp, self.kshp = self._declared(imshp, "images"), self._declared(kshp, "filters")
        self.border_mode, self.filter_flip = border_mode, filter_flip
        self.subsample = positive_integers(subsample, self.convdim, "subsample")
        self.filter_dilation = positive_integers(filter_dilation, self.convdim, "filter_dilation")
        (self.num_groups,) = positive_integers([num_groups], 1, "num_groups")
        self._borders = borders(border_mode, self.convdim)
        padding = tuple(border if isinstance(border, str) else min(border) for border in self._borders)
        self._sliding = Sliding(self.subsample, padding, self.filter_dilation)

    def _declared(self, shape: Any, what: str) -> tuple[Any, ...]:
        sizes = (None,) * (2 + self.convdim) if shape is None else tuple(shape)
        if len(sizes) != 2 + self.convdim:
            raise ValueError(f"the shape of the {what} must have {2 + self.convdim} entries, but is {shape!r}")
        return sizes

    def _arrays(self, **given: Any) -> list[Variable]:
        arrays = [as_tensor_variable(x) for x in given.values()]
        for what, x in zip(given, arrays):
            if x.ndim != 2 + self.convdim:
                raise TypeError(
                    f"the {what} of a {self.convdim}-D convolution must have {2 + self.convdim} dimensions, "
                    f"but {describe(x)} has {x.ndim}"
                )
        dtype, _ = dtypes.to_float(promoted(arrays))
        return [cast(x, dtype) for x in arrays]

    def _spatial(self, shape: Any) -> list[Variable]:
        sizes = as_shape(shape, self.convdim)
        if len(sizes) != self.convdim:
            raise ValueError(f"the shape must have the {self.convdim} last sizes of the result, but is {shape!r}")
        return sizes

    def _output_shape(self, images: Shape, filters: Shape) -> Shape:
        return get_conv_output_shape(images, filters, self.border_mode, self.subsample, self.filter_dilation)

    def _checks(self, images: Shape, filters: Shape, outputs: Shape | None) -> Iterator[Check]:
        for what, declared, shape in (("images", self.imshp, images), ("filters", self.kshp, filters)):
            for axis, (wanted, size) in enumerate(zip(declared, shape)):
                if wanted is not None:
                    sizes = size, as_size(wanted, "each entry of a shape")
                    parts = f"axis {axis} of the {what} has size ", ", but their declared shape says ", ""
                    yield abs(sizes[0] - sizes[1]), parts, sizes
        groups = self.num_groups
        each = f" in each of {groups} groups" if groups > 1 else ""
        parts = "the images have ", " channels, but the filters take ", each
        yield abs(images[1] - filters[1] * groups), parts, (images[1], filters[1])
        if groups > 1:
            yield filters[0] % groups, ("the ", f" filters do not divide into {groups} groups"), filters[:1]
        for axis, (border, dilation) in enumerate(zip(self._borders, self.filter_dilation), 2):
            reach, room = reach_and_room(images[axis], filters[axis], border, dilation)
            yield 1 - filters[axis], (f"axis {axis} of the filters has size ", ""), [filters[axis]]
            parts = "the filters span ", f" elements along axis {axis}, but the padded images have only ", ""
            yield reach - room, parts, (reach, room)
        for axis, (size, wanted) in enumerate(zip(outputs or (), self._output_shape(images, filters))):
            parts = f"axis {axis} of the outputs has size ", ", but images and filters of these shapes give ", ""
            yield abs(size - wanted), parts, (size, wanted)

    def _checked(self, shape: Shape, images: Shape, filters: Shape, outputs: Shape | None = None) -> list[Variable]:
        """`shape`, once the three fit together."""
        *sizes, last = shape
        for excess, (first, *rest), shown in self._checks(images, filters, outputs):
            failure = prim.Failure(ValueError, (f"in the convolution at {location(excess)}, {first}", *rest))
            last = prim.require(last, excess, prim.fixed_size(0), failure, shown)
        return [*sizes, last]

    def _lopsided(self) -> Iterator[tuple[int, Variable, int]]:
        """The axes with more zeros on one side, which the library cannot add: those before, and those in all."""
        for axis, border in enumerate(self._borders, 2):
            if not isinstance(border, str) and border[0] != border[1]:
                yield axis, prim.fixed_size(border[0] - min(border)), abs(border[0] - border[1])

    def _padded(self, images: Variable) -> Variable:
        for axis, before, added in self._lopsided():
            images = prim.embedded(images, axis, before, prim.size(images, axis) + added)
        return images

    def _flipped(self, filters: Variable) -> Variable:
        return filters[:, :, *[slice(None, None, -1)] * self.convdim] if self.filter_flip else filters

    def _record(self, name: str, given: dict[str, Variable], shape: Shape) -> Variable:
        pattern = [axis < 2 and prim.known_value(size) == 1 for axis, size in enumerate(shape)]
        return convolution(name, given, self._sliding, shape, pattern)


class _Forward(_Convolution):
    def __call__(self, img: Any, kern: Any) -> Variable:
        images, filters = self._arrays(images=img, filters=kern)
        shapes = prim.sizes(images), prim.sizes(filters)
        shape = self._checked(self._output_shape(*shapes), *shapes)
        return self._record(OUTPUTS, {IMAGES: self._padded(images), FILTERS: self._flipped(filters)}, shape)


class _ForImages(_Convolution):
    def __call__(self, kern: Any, topgrad: Any, shape: Any) -> Variable:
        """The gradient for images whose last sizes are `shape`, given the gradient for the outputs."""
        filters, outputs = self._arrays(filters=kern, outputs=topgrad)
        channels = prim.size(filters, 1) if self.num_groups == 1 else prim.size(filters, 1) * self.num_groups
        sizes = [prim.size(outputs, 0), channels, *self._spatial(shape)]
        sizes, spans = self._checked(sizes, sizes, prim.sizes(filters), prim.sizes(outputs)), []
        for axis, before, added in self._lopsided():
            spans.append(prim.run(axis, before, sizes[axis]))
            sizes[axis] += added
        return prim.take_spans(self._record(IMAGES, {FILTERS: self._flipped(filters), OUTPUTS: outputs}, sizes), spans)


class _ForFilters(_Convolution):
    def __call__(self, img: Any, topgrad: Any, shape: Any) -> Variable:
        """The gradient for filters whose last sizes are `shape`, given the gradient for the outputs."""
        images, outputs = self._arrays(images=img, outputs=topgrad)
        channels = prim.size(images, 1) if self.num_groups == 1 else prim.size(images, 1) // self.num_groups
        sizes = [prim.size(outputs, 1), channels, *self._spatial(shape)]
        sizes = self._checked(sizes, prim.sizes(images), sizes, prim.sizes(outputs))
        return self._flipped(self._record(FILTERS, {IMAGES: self._padded(images), OUTPUTS: outputs}, sizes))


class AbstractConv2d(_Forward):
    convdim = 2


class AbstractConv3d(_Forward):
    convdim = 3


class AbstractConv2d_gradInputs(_ForImages):
    convdim = 2


class AbstractConv3d_gradInputs(_ForImages):
    convdim = 3


class AbstractConv2d_gradWeights(_ForFilters):
    convdim = 2


class AbstractConv3d_gradWeights(_ForFilters):
    convdim = 3
