"""The names that random programs use, once over NumPy and plain Python loops, and once over lazyt."""

import numpy as np

import lazyt
import lazyt.tensor as T
from lazyt.tensor.signal.pool import pool_2d


def _written(x, key, value, add):
    x = np.array(x)
    if add:
        np.add.at(x, key, np.broadcast_to(value, x[key].shape).copy())
    else:
        x[key] = value
    return x


def _within(x, low, high):
    """What held when a line was drawn may not hold for other arguments."""
    if not np.all((x >= low) & (x < high)):
        raise ValueError("outside the range where NumPy is a fair reference")
    return x


def _unit(x, *axes):
    _within(np.array(x.shape)[list(axes)], 1, 2)
    return x


def _pool(x, window, stride, mode):
    windows = np.lib.stride_tricks.sliding_window_view(x, window, (-2, -1))[..., :: stride[0], :: stride[1], :, :]
    return getattr(np, mode)(windows, (-2, -1))


def _python_scan(step, sequences, outputs_info, n_steps, go_backwards, checkpoint):
    windows = []
    for entry in sequences:
        low, high = min(0, *entry["taps"]), max(0, *entry["taps"])
        times = range(-low, len(entry["input"]) - high)
        windows.append(
            [[entry["input"][t + tap] for tap in entry["taps"]] for t in times][:: -1 if go_backwards else 1]
        )
    pasts = [info and ([info["initial"]] if info["taps"] == [-1] else list(info["initial"])) for info in outputs_info]
    if any(len(past) != -min(info["taps"]) for past, info in zip(pasts, outputs_info) if info):
        raise ValueError("an initial state has a row for each step back")
    rows = []
    for t in range(min(map(len, windows)) if n_steps is None else n_steps):
        seen = [past[tap] for past, info in zip(pasts, outputs_info) if info for tap in info["taps"]]
        outputs, *stop = step(*(item for window in windows for item in window[t]), *seen)
        rows.append(outputs)
        for past, output in zip(pasts, outputs):
            if past:
                past.append(output)
        if stop and stop[0]:
            break
    return [np.array(history) for history in zip(*rows)]


NUMPY = {
    "np": np,
    "xp": np,
    "strong": np.asarray,
    "like": lambda x, model: x.astype(model.dtype),
    "unit": _unit,
    "within": _within,
    "pool": _pool,
    "put": lambda x, key, value: _written(x, key, value, add=False),
    "add_at": lambda x, key, value: _written(x, key, value, add=True),
    "scan": _python_scan,
    "until": bool,
    "ifelse": lambda holds, x, y: np.asarray(x if holds else y, np.result_type(x, y)),
}

LAZYT = {
    "np": np,
    "xp": T,
    "strong": lambda x: T.cast(x, x.dtype),
    "like": lambda x, model: x.astype(model.dtype),
    "unit": T.addbroadcast,
    "within": lambda x, low, high: x,
    "pool": lambda x, window, stride, mode: pool_2d(x, window, True, stride, mode=mode),
    "put": lambda x, key, value: T.set_subtensor(x[key], value),
    "add_at": lambda x, key, value: T.inc_subtensor(x[key], value),
    "scan": lambda step, **options: lazyt.scan(step, return_list=True, **options)[0],
    "until": lazyt.until,
    "ifelse": lazyt.ifelse,
}
