"""Convolutions and their transposes."""

import functools

import numpy as np
import pytest
import torch
from test_derivatives import assert_all_close, check_derivatives, run
from test_linalg import normal

import lazyt
import lazyt.tensor as T
from lazyt.tensor import nnet, signal
from lazyt.tensor.nnet import abstract_conv

on_cpu = pytest.mark.usefixtures("cpu")
LOPSIDED = {"border_mode": ((2, 0), (1, 2)), "subsample": (2, 1), "filter_dilation": (1, 2), "num_groups": 2}
OPTIONS = [
    {},
    {"border_mode": "full", "filter_flip": False, "filter_dilation": (2, 1)},
    {"border_mode": "half", "subsample": (2, 3)},
    {"border_mode": 3, "num_groups": 4},
    {"border_mode": (0, 2), "subsample": (3, 3)},
    LOPSIDED,
]


def convolved(x, w, border_mode="valid", subsample=None, filter_flip=True, filter_dilation=None, num_groups=1):
    rank = x.ndim - 2
    strides, gaps = subsample or (1,) * rank, filter_dilation or (1,) * rank
    reach = [(k - 1) * gap + 1 for k, gap in zip(w.shape[2:], gaps)]
    modes = border_mode if isinstance(border_mode, tuple) else (border_mode,) * rank
    pads = [{"valid": 0, "full": r - 1, "half": r // 2}.get(mode, mode) for mode, r in zip(modes, reach)]
    x = np.pad(x, [(0, 0), (0, 0), *(np.broadcast_to(pad, 2) for pad in pads)])
    w = np.flip(w, tuple(range(2, w.ndim))) if filter_flip else w
    out = np.zeros((len(x), len(w), *((n - r) // s + 1 for n, r, s in zip(x.shape[2:], reach, strides))))
    for n, k, *at in np.ndindex(out.shape):
        first = k // (len(w) // num_groups) * w.shape[1]
        window = (slice(i * s, i * s + r, gap) for i, s, r, gap in zip(at, strides, reach, gaps))
        out[n, k, *at] = (x[n, first : first + w.shape[1], *window] * w[k]).sum()
    return out


def check_with_transposes(x, w, options):
    """The transposes are checked by <conv(x, w), g> = <x, for_images(g, w)> = <w, for_filters(x, g)>."""
    name, want = f"conv{x.ndim - 2}d", convolved(x, w, **options)
    g = normal(*want.shape)
    y, by_x, by_w = run(
        lambda a, b, c: [
            getattr(nnet, name)(a, b, x.shape, w.shape, **options),
            getattr(abstract_conv, f"{name}_grad_wrt_inputs")(c, b, (None, None, *x.shape[2:]), **options),
            getattr(abstract_conv, f"{name}_grad_wrt_weights")(a, c, b.shape, **options),
        ],
        *(x, w, g),
    )
    assert_all_close([y, (by_x * x).sum(), (by_w * w).sum()], [want, (want * g).sum(), (want * g).sum()])


@on_cpu
@pytest.mark.parametrize("options", OPTIONS)
def test_values(options):
    check_with_transposes(normal(2, 4, 6, 7), normal(4, 4 // options.get("num_groups", 1), 3, 2), options)


def test_three_axes(device):
    check_with_transposes(
        normal(1, 2, 4, 3, 5), normal(3, 2, 2, 3, 2), {"border_mode": (1, (0, 1), 0), "subsample": (2, 1, 2)}
    )


@on_cpu
def test_older_names_and_dtypes():
    x, w = np.arange(1, 5, dtype="int8").reshape(1, 1, 1, 4), np.float32([[[[1, 10, 100]]]])
    got = run(
        lambda a, b: [
            nnet.conv.conv2d(a, b, image_shape=x.shape, filter_shape=w.shape, unroll_batch=1),
            nnet.conv2d(a, b, image_shape=x.shape, filter_flip=False),
            signal.conv.conv2d(a[0, 0], b[0, 0]),
            signal.conv.conv2d(a[0], b[0, 0], (1, 1, 4), (1, 3), "full"),
            nnet.conv2d_transpose(a, b, (1, 1, 1, 9), input_dilation=(1, 2), filter_flip=False),
            nnet.conv2d(a[:0], b),
        ],
        *(x, w),
    )
    full, spread = [[[1, 12, 123, 234, 340, 400]]], [[[[1, 10, 102, 20, 203, 30, 304, 40, 400]]]]
    assert_all_close(got, [[[[[123, 234]]]], [[[[321, 432]]]], [[123, 234]], full, spread, np.zeros((0, 1, 1, 2))])
    assert {y.dtype.name for y in got} == {"float32"}


@on_cpu
def test_output_shape():
    assert abstract_conv.get_conv_output_shape((None, 3, 9, None), (5, 3, 4, 2), "half", (2, 1)) == (None, 5, 5, None)


@on_cpu
@pytest.mark.parametrize("options", [OPTIONS[2], LOPSIDED])
def test_derivatives(options):
    w = normal(2, 2 // options.get("num_groups", 1), 3, 2)
    check_derivatives(lambda x, w: nnet.conv2d(x, w, **options), normal(2, 2, 5, 6), w / 3)


@on_cpu
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_gradients_in_lanes(axes):
    def gradients(x, w):
        y = nnet.conv2d(x, w, **LOPSIDED)
        return [y, *T.grad(T.sin(y).sum(), [x, w])]

    stacks = normal(3, 2, 4, 5, 5), normal(3, 2, 2, 3, 2)
    inputs = [T.dtensor4(), T.dtensor4()]
    f = lazyt.function(inputs, gradients(*inputs))
    lanes = [f(*(x[0 if axis is None else k] for x, axis in zip(stacks, axes))) for k in range(3)]
    got = run(lazyt.vmap(gradients, axes), *(x[0] if axis is None else x for x, axis in zip(stacks, axes)))
    assert_all_close(got, [np.stack(parts) for parts in zip(*lanes)])


@on_cpu
def test_lanes_of_different_sizes():
    x, w, widths = normal(3, 2, 2, 4, 7), normal(2, 2, 2, 2), np.array([5, 2, 6])

    def build(x, w, widths):
        return lazyt.vmap(lambda x, n: T.cos(nnet.conv2d(x[..., :n], w, border_mode="half")).sum())(x, widths)

    want = [np.cos(convolved(lane[..., :n], w, "half")).sum() for lane, n in zip(x, widths)]
    assert_all_close([run(build, x, w, widths)], [want])
    check_derivatives(lambda x, w: build(x, w, widths), x, w, second=False)


def test_in_a_scan(device):
    def build(x, w):
        return lazyt.scan(lambda h: T.tanh(nnet.conv2d(h, w, border_mode="half")), outputs_info=x, n_steps=3)[0][-1]

    x, w = normal(2, 2, 3, 3), normal(2, 2, 3, 3) / 4
    want = x
    for _ in range(3):
        want = np.tanh(convolved(want, w, "half"))
    assert_all_close([run(build, x, w)], [want])
    check_derivatives(build, x, w, second=False)


@on_cpu
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, w: nnet.conv2d(x[:, 1:], w), "images have 3 channels, but the filters take 4"),
        (lambda x, w: nnet.conv2d(x, w[:, :2], num_groups=2), "3 filters do not divide into 2 groups"),
        (lambda x, w: nnet.conv2d(x, w, filter_dilation=(1, 3)), "span 7 elements along axis 3, .* only 5"),
        (lambda x, w: nnet.conv2d(x, w, (None, 4, 6, 5)), "axis 2 of the images has size 5, .* says 6"),
        (lambda x, w: nnet.conv2d_transpose(x[:, 1:], w, (2, 4, 7, 9)), "axis 3 of the outputs has size 5, .* give 7"),
        (lambda x, w: nnet.conv2d(x, w, border_mode="same"), "border_mode must be"),
        (lambda x, w: nnet.conv2d(x, w, border_mode=(1, -1)), "border_mode must be"),
        (lambda x, w: nnet.conv2d(x, w, subsample=(1, 0)), "subsample must be 2 positive integers"),
        (lambda x, w: nnet.conv2d(x[0], w), "must have 4 dimensions"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(build, normal(2, 4, 5, 5), normal(3, 4, 3, 3))


def test_float32_stays_float32(device, request):
    for settings, coarse in ((torch.backends.cudnn.conv, "tf32"), (torch.backends.mkldnn.conv, "bf16")):
        request.addfinalizer(functools.partial(setattr, settings, "fp32_precision", settings.fp32_precision))
        settings.fp32_precision = coarse
    x, w = normal(2, 32, 8, 8).astype("float32"), normal(32, 32, 3, 3).astype("float32")
    assert_all_close([run(nnet.conv2d, x, w)], [convolved(x.astype("float64"), w)], 0, 2e-4)
    assert (torch.backends.cudnn.conv.fp32_precision, torch.backends.mkldnn.conv.fp32_precision) == ("tf32", "bf16")


@on_cpu
@pytest.mark.parametrize("ratio", [2, 3])
def test_bilinear_upsampling(ratio):
    want = x = normal(2, 2, 3, 4)
    for axis in (2, 3):
        places = np.arange(want.shape[axis]) * ratio + (ratio - 1) // 2
        want = np.apply_along_axis(lambda row, at=places: np.interp(np.arange(len(at) * ratio), at, row), axis, want)
    assert_all_close([run(lambda x: abstract_conv.bilinear_upsampling(x, ratio), x)], [want])
