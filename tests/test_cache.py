"""Plans on disk, and how often a function compiles."""

import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazyt
import lazyt.tensor as T
from lazyt.host import cache
from lazyt.runtime import plans
from lazyt.triton_gen import tuning


@pytest.fixture
def planned(monkeypatch):
    """Grows by one each time that a function is planned."""
    calls, plan = [], plans.plan
    monkeypatch.setattr(plans, "plan", lambda *args: calls.append(None) or plan(*args))
    return calls


def entries():
    return [path for path in Path(lazyt.config.cache_dir).rglob("*") if path.is_file()]


def growth(scale=1.0, table=(1.0, 2.0, 3.0)):
    x, steps, total = T.dvector("x"), T.lscalar("steps"), lazyt.shared(np.zeros(()))
    h, _ = lazyt.scan(lambda h: (h * scale + np.array(table), lazyt.until(h.sum() > 50)), outputs_info=x, n_steps=steps)
    return lazyt.function([x, steps], [h, x[steps % 4], total], updates={total: total + 1})


def check(f, steps=2, scale=1.0, table=(1.0, 2.0, 3.0)):
    want = [np.ones(3)]
    for _ in range(steps):
        want.append(want[-1] * scale + table)
    assert_allclose(f(np.ones(3), steps)[0], want[1:])


def test_an_equal_graph_is_not_planned_again(device, planned):
    check(growth())
    check(f := growth())
    assert len(planned) == 1
    assert f(np.ones(3), 2)[2] == 1  # its own shared variable
    with pytest.raises(IndexError, match="'x'"):
        f(np.ones(3), 3)
    check(growth(), steps=5)


@pytest.mark.parametrize("change", [{"scale": 0.5}, {"table": (1.0, 2.0, 4.0)}])
def test_another_constant_is_another_graph(cpu, change):
    check(growth())
    check(growth(**change), **change)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"?", lambda _: b""])
def test_a_damaged_entry_is_a_miss(cpu, planned, damage):
    check(growth())
    for path in entries():
        path.write_bytes(damage(path.read_bytes()))
    check(growth())
    check(growth())
    assert len(planned) == 2


def test_entries_are_private():
    cache.write("key", b"data")
    (path,) = entries()
    assert cache.read("key") == b"data" and not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
    path.chmod(0o666)
    assert cache.read("key") is None


def test_an_entry_of_another_user_is_a_miss(monkeypatch):
    cache.write("key", b"data")
    (path,), other = entries(), os.getuid() + 1
    monkeypatch.setattr(cache, "_path", lambda _: path)
    assert cache.read("key") == b"data"
    monkeypatch.setattr(os, "getuid", lambda: other)
    assert cache.read("key") is None


def test_an_entry_of_another_key_is_a_miss():
    cache.write("one", b"1")
    cache.write("two", b"2")
    cache._path("one").replace(cache._path("two"))
    assert cache.read("two") is None


def test_a_write_that_runs_out_of_room_leaves_the_cache_as_it_was():
    cache.write("key", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.write("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.read("key") == b"old" and len(entries()) == 1


def test_a_cache_that_cannot_be_written_is_no_error(cpu, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would be")
    check(growth())


def test_the_size_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "FOLDERS", 2)
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)
    for key in range(100):
        cache.write(key, bytes(1000))
    cache.write("too large", bytes(6000))
    assert sum(path.stat().st_size for path in entries()) <= 10_000 and cache.read(99) == bytes(1000)


def test_processes_share_a_cache():
    script = "from test_cache import *; check(growth(2.0), scale=2.0); print(len(entries()))"
    variables = os.environ | {"LAZYT_CACHE_DIR": lazyt.config.cache_dir, "LAZYT_DEVICE": "cpu"}

    def run(prelude=""):
        return subprocess.check_output(
            [sys.executable, "-c", prelude + script], env=variables, cwd=Path(__file__).parent
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, [""] * 8))
    assert int(run("import lazyt; lazyt.runtime.plans.plan = None; ")) == len(entries())


def test_many_sizes_compile_at_most_three_times_a_class(cpu, planned):
    x = T.dmatrix("x")
    f = lazyt.function([x], lazyt.scan(lambda row, h: h * 0.5 + row, x, T.zeros_like(x[0]))[0][-1].sum())
    for length, batch in np.random.default_rng(0).integers([40, 70], [64, 128], (1000, 2)):
        assert f(np.ones((length, batch))) == pytest.approx(2 * batch)
    assert len(planned) <= 3


def test_tuning_changes_no_result_and_is_remembered(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", "interpret")
    monkeypatch.setattr(tuning, "LEAST_PROGRAMS", 1)
    x, total, data = T.dvector("x"), lazyt.shared(np.zeros(5)), np.arange(3000.0)

    def call():
        return lazyt.function([x], x * 2 - x, updates={total: total + 1})(data)

    assert np.array_equal(call(), data)
    monkeypatch.setattr(tuning.Tuned, "_fastest", None)
    assert np.array_equal(call(), data) and total.get_value().tolist() == [2] * 5
