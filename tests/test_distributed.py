"""Two local processes against one. They meet through a file, or under torchrun, and talk on the loopback interface."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank_programs
import torch
from numpy.testing import assert_allclose, assert_array_equal
from rank_programs import DATA, counted

import lazyt
import lazyt.tensor as T
from lazyt import distributed
from lazyt.distributed import all_reduce
from lazyt.tensor.shared_randomstreams import RandomStreams

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ROOT = Path(__file__).parent.parent


def launched(folder, commands):
    """What each of two ranks has found."""
    settings = {"GLOO_SOCKET_IFNAME": LOOPBACK, "LAZYT_CACHE_DIR": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
    processes = [subprocess.Popen([sys.executable, *words], env=environment) for words in commands]
    try:
        assert [process.wait(120) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()  # which torchrun passes on to its workers
            process.wait()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


def pair(folder, *options):
    return launched(folder, [[rank_programs.__file__, folder, rank, *options] for rank in "01"])


@pytest.fixture(scope="module", params=["cpu", "interpret"])
def ranks(request, tmp_path_factory):
    """One pair of processes runs all the cases, since starting one costs more than any of them."""
    if request.param not in request.config.getoption("--devices").split(","):
        pytest.skip("this device is not chosen")
    found = pair(tmp_path_factory.mktemp("ranks"), request.param)
    return {name: [results[name] for results in found] for name in found[0]}


@pytest.fixture
def group_of_one(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", LOOPBACK)
    distributed.init(init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def assert_trained_as_one(results):
    expected, _ = rank_programs.train([DATA] * 3, 0.5)
    for found, sizes in results:
        assert sizes == ([9, 1],) * 3  # the cost and both gradients, then the count
        for value, on_rank_0, wanted in zip(found, results[0][0], expected):
            assert_allclose(value, wanted, rtol=1e-12)
            assert_array_equal(value, on_rank_0)


def test_uneven_batches_train_as_the_joined_one(ranks, cpu):
    assert_trained_as_one(ranks["training"])


def test_under_torchrun(tmp_path, cpu):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_trained_as_one(launched(tmp_path, [[*torchrun, rank_programs.__file__, tmp_path]]))


def test_derivatives_through_a_scan_are_those_on_the_joined_batch(ranks, cpu):
    assert_allclose(ranks["derivatives"], [rank_programs.derivatives_of(DATA[:, 0])] * 2, rtol=1e-10)


def test_no_rewrite_changes_the_collectives_of_one_rank(ranks):
    assert ranks["rewrites"] == [([2, 3, 0, 1, 0, 9], [1] * 8), ([2, 3, 5, 7, 9, 9], [1] * 8)]


def test_lanes_and_types(ranks):
    for rank, found in enumerate(ranks["lanes_and_types"]):
        assert_array_equal(found["lanes"], np.float32([3, 3, 3]), strict=True)
        assert_allclose(found["scaled"], np.full((3, 2), (rank + 1) / 6, "float32"), rtol=1e-6, strict=True)
        assert_array_equal(found["half"], np.float16([60000]), strict=True)
        assert_array_equal(found["mean"], [1.5], strict=True)
        assert_array_equal(found["sum"], np.int16([3]), strict=True)


def test_ranks_stop_together(ranks):
    assert_array_equal(ranks["stopping"], [[2, 4, 8], [4, 8, 16]])


def test_broadcast(ranks):
    expected = [np.array([True, False, True]), np.float64(1), np.zeros((0, 2)), np.ones((2, 2), "float16")]
    for values, _, _ in ranks["sharing"]:
        for value, wanted in zip(values, expected, strict=True):
            assert_array_equal(value, wanted, strict=True)


def test_each_rank_has_its_own_stream(ranks, cpu):
    (_, first, first_again), (_, second, second_again) = ranks["sharing"]
    assert_array_equal([first, second], [first_again, second_again])
    assert_array_equal(first, RandomStreams(7).uniform((4,)).eval())
    assert not np.isin(second, first).any()


def test_mistakes_raise_on_every_rank_and_leave_the_group_usable(ranks):
    for found in ranks["mistakes"]:
        for name in ("steps", "shapes", "broadcast"):
            assert found[name].startswith("CollectiveError") and "must call the same functions" in found[name]
        assert "one side of an ifelse" in found["ifelse"]
        assert "vmap cannot batch the all_reduce" in found["ragged"]
        assert found["afterwards"] == 2 and not found["state"].any()
    assert [found["nan"].partition(":")[0] for found in ranks["mistakes"]] == ["nothing", "NanGuardError"]


def test_a_death_between_collectives_changes_no_parameter(ranks):
    for (error, early, late), kind in zip(ranks["abandoned"], ["CollectiveError", "IndexError"]):
        assert error.startswith(kind)
        assert (early == 2).all() and (late == 4).all()


def test_a_rank_that_never_comes_is_a_timeout(tmp_path):
    (error, value), _ = pair(tmp_path, "cpu", "2")
    assert error.startswith("CollectiveError: rank 0 lost contact") and not value.any()


def test_a_long_scan_runs_each_collective_once_and_its_plan_is_stored(group_of_one, monkeypatch):
    def compiled():
        x = T.vector()
        states, _ = lazyt.scan(lambda item, h: h + all_reduce(item), sequences=x, outputs_info=x[0] * 0)
        return lazyt.function([x], states[-1])

    for _ in range(2):
        assert counted(compiled(), np.ones(150, "float32")) == (150, [1] * 150)
        monkeypatch.setattr("lazyt.runtime.plans.plan", None)


def test_a_gradient_runs_no_collective_for_its_shape(group_of_one):
    x = T.vector()
    f, ones = lazyt.function([x], T.grad(all_reduce(x).sum(), x), profile=True), np.ones(3, "float32")
    assert counted(f, ones)[1] == [3]
    assert "all_reduce" in str(f.explain(ones, target="sm_90"))


def test_without_a_group_nothing_is_added(cpu):
    distributed.init()
    x, y = T.vector(), T.lscalar()
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    assert all_reduce(x, "mean") is x and all_reduce({"y": (y,)})["y"][0] is y
    assert all_reduce(y, "mean").dtype == "float64"


def test_bad_arguments(cpu, monkeypatch):
    with pytest.raises(ValueError, match='"sum" or "mean"'):
        all_reduce(T.vector(), "max")
    with pytest.raises(TypeError, match="is bool"):
        all_reduce(T.vector() > 0)
    with pytest.raises(TypeError, match="shared variable"):
        distributed.broadcast([T.vector()])
    with pytest.raises(ValueError, match="from 0 to 0"):
        distributed.broadcast(lazyt.shared(1.0), source=1)
    with pytest.raises(ValueError, match="positive"):
        distributed.init(timeout=0)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match=r"init\(\) first"):
        all_reduce(T.vector())
