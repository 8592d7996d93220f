"""What each process of test_distributed.py runs: `rank_programs.py FOLDER RANK`, or `FOLDER` alone under torchrun.

Each case takes the rank, and the tests compare what it returns with one process on the joined batch.
"""

import os
import pickle
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import lazyt
import lazyt.tensor as T
from lazyt import distributed
from lazyt.distributed import all_reduce
from lazyt.ifelse import ifelse

DATA = np.random.default_rng(0).normal(size=(41, 3))
# The batches of two ranks at three steps. Their sizes call for different plans, and one is empty.
SHARES = [(DATA[:2], DATA[2:]), (DATA[:40], DATA[40:]), (DATA, DATA[:0])]
CASES = {}


def case(program):
    CASES[program.__name__] = program
    return program


def raised(action, *arguments):
    try:
        action(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "nothing"


def counted(f, *arguments):
    """The result of a call, and the size of each collective that it ran."""
    with mock.patch.object(torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce) as spy:
        return f(*arguments), [call.args[0].numel() for call in spy.call_args_list]


def train(batches, start):
    x, w, b = T.dmatrix(), lazyt.shared(np.full((3, 2), start)), lazyt.shared(np.full(2, start))
    distributed.broadcast([w, b])
    cost = ((T.tanh(x @ w + b) - x[:, :2]) ** 2).sum()
    count, *sums = all_reduce([x.shape[0], cost, *T.grad(cost, [w, b])])
    step = lazyt.function([x], sums[0] / count, updates=[(p, p - 0.1 * g / count) for p, g in zip([w, b], sums[1:])])
    costs, sizes = zip(*(counted(step, batch) for batch in batches))
    return [costs, w.get_value(), b.get_value()], sizes


@case
def training(rank):
    return train([share[rank] for share in SHARES], 0.5 + rank)


def derivatives_of(batch):
    """Of a recurrence that is centred on the whole batch at each step."""
    x, w = T.dvector(), T.dscalar()
    count = all_reduce(x.shape[0])
    states, _ = lazyt.scan(lambda h: T.sin(w * h + x - all_reduce(h.sum()) / count), outputs_info=x, n_steps=2)
    cost = all_reduce((states[-1] ** 2).sum())
    slope = all_reduce(T.grad(cost, w), "mean")
    forward = lazyt.Rop(cost, w, T.ones_like(w))
    return lazyt.function([x, w], [cost, slope, forward, all_reduce(T.grad(slope, w), "mean")])(batch, 0.7)


@case
def derivatives(rank):
    return derivatives_of(SHARES[0][rank][:, 0])


@case
def rewrites(rank):
    """Each output invites a rewrite to merge, drop or hoist a collective on one rank only."""
    x, rows = T.dscalar(), T.dvector()
    steps, _ = lazyt.scan(lambda h: h + all_reduce(x), outputs_info=x * 0, n_steps=3)
    outputs = [
        all_reduce(x * float(rank)),
        all_reduce(x * 1.0),
        T.where(T.constant(rank) > 0, all_reduce(x + 1), 0),
        ifelse(rows.shape[0] > 0, all_reduce(x + 2), x),
        (rows * all_reduce(x + 3)).sum(),
        steps[-1],
    ]
    return counted(lazyt.function([x, rows], outputs), rank + 1.0, np.ones(rank))


@case
def lanes_and_types(rank):
    x, half, small = T.matrix(), T.vector(dtype="float16"), T.vector(dtype="int16")
    outputs = {"lanes": lazyt.vmap(lambda row: all_reduce(row.sum(), "mean"))(x), "scaled": x / all_reduce(x.shape[0])}
    outputs |= all_reduce({"half": half, "mean": small}, "mean") | {"sum": all_reduce(small)}
    arguments = np.full((3, 2), rank + 1, "float32"), np.float16([60000]), np.int16([rank + 1])
    return lazyt.function([x, half, small], outputs)(*arguments)


@case
def stopping(rank):
    x = T.dscalar()
    states, _ = lazyt.scan(lambda h: (2 * h, lazyt.until(all_reduce(h) > 10)), outputs_info=x, n_steps=9)
    return lazyt.function([x], states)(rank + 1.0)


@case
def sharing(rank):
    values = [np.array([rank, 0, 1], "bool"), np.float64(rank), np.zeros((0, 2)), np.full((2, 2), rank, "float16")]
    variables = [lazyt.shared(value) for value in values]
    distributed.broadcast(variables, source=1)
    streams = distributed.RandomStreams(7)
    draw = lazyt.function([], streams.uniform((4,)))
    first = draw()
    streams.seed()
    return [x.get_value() for x in variables], first, draw()


@case
def mistakes(rank):
    x, w = T.dvector(), lazyt.shared(np.zeros(rank + 1))
    f = lazyt.function([x], all_reduce(x), updates={w: w + 1})
    logarithm = lazyt.function([x], all_reduce(x.sum()) + T.log(x), check_nan=True)
    branching = T.grad(ifelse(x[0] > 0, all_reduce(x.sum()), x[0]), x)
    each_row = lazyt.function([x], lazyt.scan(all_reduce, sequences=x)[0])
    return {
        "steps": raised(each_row, np.ones(rank + 1)),
        "shapes": raised(f, np.ones(rank + 1)),
        "broadcast": raised(distributed.broadcast, w),
        "ifelse": raised(lambda: branching.eval({x: np.ones(1)})),
        "ragged": raised(lazyt.vmap(lambda n: all_reduce(x[:n]).sum()), T.lvector()),
        "nan": raised(logarithm, np.array([1.0 - 2 * rank])),
        "afterwards": logarithm(np.ones(1)),
        "state": w.get_value(),
    }


def abandoned(rank):
    """Rank 1 meets a bad index between two collectives, and dies."""
    x, k, early, late = T.dvector(), T.lvector(), lazyt.shared(np.zeros(50)), lazyt.shared(np.zeros(50))
    first = all_reduce(x)
    step = lazyt.function([x, k], updates={early: early + first, late: late + all_reduce(first[k])})
    step(np.ones(50), np.arange(50))
    error = raised(step, np.ones(50), np.arange(50) + rank)
    return error, early.get_value(), late.get_value()


def neglected(rank, folder):
    """Rank 1 lives, but never comes."""
    w = lazyt.shared(np.zeros(2))
    step = lazyt.function([], updates={w: all_reduce(w + 1)})
    return wait_for(folder / "0.pickle") if rank else (raised(step), w.get_value())


def meet(folder, rank):
    """So that a short timeout does not count the time that the other process takes to start."""
    (folder / f"{rank}.ready").touch()
    wait_for(folder / f"{1 - int(rank)}.ready")


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def main(folder, rank=None, device="cpu", timeout="60"):
    lazyt.config.device = device
    if rank is None:
        distributed.init()
        results = training(distributed.rank())
    else:
        meet(Path(folder), rank)
        distributed.init(float(timeout), init_method=f"file://{folder}/store", rank=int(rank), world_size=2)
        if float(timeout) < 60:
            results = neglected(int(rank), Path(folder))
        else:
            results = {name: program(int(rank)) for name, program in (CASES | {"abandoned": abandoned}).items()}
    Path(folder, f"{distributed.rank()}.pickle").write_bytes(pickle.dumps(results))
    if rank == "1":
        os._exit(0)  # with no farewell to the group


if __name__ == "__main__":
    main(*sys.argv[1:])
