"""`lazyt.save` and `lazyt.load`."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt.core.dtypes import ITEMSIZE, canonical
from lazyt.random.streams import RandomStreams

VERSION_1 = Path(__file__).parent / "saved" / "version_1.safetensors"


def trainer(seed):
    streams, x = RandomStreams(seed), T.fmatrix("x")
    w, velocity = (lazyt.shared(np.full((3, 2), seed / 9, "float32"), name) for name in ("w", "velocity"))
    cost = ((x * streams.binomial(x.shape, dtype="float32") @ w - 1) ** 2).mean()
    step = lazyt.function([x], cost, updates={velocity: 0.9 * velocity + T.grad(cost, w), w: w - 0.1 * velocity})
    return step, {"parameters": [w, velocity], "random": streams}


def test_resumed_training_matches_bit_for_bit(device, tmp_path):
    (step, state), (resumed, other), data = trainer(1), trainer(2), np.ones((4, 3), "float32")
    step(data)
    for saved, loaded in [(state, other), (step, resumed)]:
        lazyt.save(tmp_path / "saved", saved)
        lazyt.load(tmp_path / "saved", loaded)
        assert [resumed(data).tobytes() for _ in range(3)] == [step(data).tobytes() for _ in range(3)]
        step(data)


def test_every_dtype_moves_between_devices(device, tmp_path, monkeypatch):
    shapes = [(), (0, 2), (2, 3)]
    values = [np.ones(shape, canonical(dtype)) for dtype in ITEMSIZE for shape in shapes]
    lazyt.save(tmp_path / "saved", [lazyt.shared(value) for value in values])
    monkeypatch.setattr(lazyt.config, "device", "cpu")
    variables = [lazyt.shared(np.zeros_like(value)) for value in values]
    arrays = lazyt.load(tmp_path / "saved", variables)
    for k, (x, value) in enumerate(zip(variables, values)):
        assert_array_equal(x.get_value(), value, strict=True)
        assert_array_equal(arrays[str(k)], value, strict=True)


def test_a_file_states_its_version(cpu, tmp_path):
    lazyt.save(tmp_path / "saved", lazyt.shared(1))
    with safetensors.safe_open(tmp_path / "saved", "np") as file:
        assert file.metadata() == {"lazyt_format": "1"}


def test_version_1(cpu):
    w, streams = lazyt.shared(np.zeros((2, 2), "float32"), "w"), RandomStreams()
    draw = streams.uniform((3,))
    assert sorted(lazyt.load(VERSION_1, {"layer": [w], "random": streams})) == ["layer.w", "random.0"]
    assert w.get_value().tolist() == [[1, 2], [3, 4]]
    assert_array_equal(draw.eval(), RandomStreams(7).uniform((3,)).eval())


@pytest.mark.parametrize(
    ("others", "version", "message"),
    [
        ({}, "1", "'b' is not in the file"),
        ({"b": np.ones(3)}, "1", r"'b' is float64\[3\] in the file, but the variable is float64\[2\]"),
        ({"b": np.ones(2, "float32")}, "1", "'b' is float32"),
        ({"b": np.ones(2), "c": np.ones(2)}, "1", "'c' is in the file"),
        ({"b": np.ones(2)}, "2", "version 2"),
    ],
)
def test_a_mismatch_changes_nothing(cpu, tmp_path, others, version, message):
    safetensors.numpy.save_file({"a": np.ones(2), **others}, tmp_path / "saved", {"lazyt_format": version})
    variables = [lazyt.shared(np.zeros(2), name) for name in "ab"]
    with pytest.raises(ValueError, match=message):
        lazyt.load(tmp_path / "saved", variables)
    assert not any(x.get_value().any() for x in variables)


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_truncated_file(tmp_path, kept):
    (tmp_path / "saved").write_bytes(VERSION_1.read_bytes()[:kept])
    with pytest.raises(ValueError, match="saved is damaged"):
        lazyt.load(tmp_path / "saved")


def test_a_failed_save_keeps_the_old_file(cpu, tmp_path, monkeypatch):
    def full(file):
        raise OSError("No space left on device")

    lazyt.save(tmp_path / "saved", lazyt.shared(1, "w"))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        lazyt.save(tmp_path / "saved", lazyt.shared(2, "w"))
    assert lazyt.load(tmp_path / "saved") == {"w": 1} and os.listdir(tmp_path) == ["saved"]


def test_ctrl_c_during_a_load_waits_for_every_variable(cpu, tmp_path, monkeypatch):
    lazyt.save(tmp_path / "saved", [lazyt.shared(1), lazyt.shared(1)])
    variables, set_value = [lazyt.shared(0), lazyt.shared(0)], lazyt.SharedVariable.set_value
    monkeypatch.setattr(
        lazyt.SharedVariable, "set_value", lambda *a: (set_value(*a), signal.raise_signal(signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        lazyt.load(tmp_path / "saved", variables)
    assert [x.get_value() for x in variables] == [1, 1]


@pytest.mark.parametrize(("move", "method"), [(lazyt.save, "get_value"), (lazyt.load, "set_value")])
def test_no_other_thread_gets_a_turn_between_two_variables(cpu, tmp_path, monkeypatch, move, method):
    variables, original, got_in = [lazyt.shared(0), lazyt.shared(0)], getattr(lazyt.SharedVariable, method), []
    lazyt.save(tmp_path / "saved", variables)

    def intrude(lock):
        got_in.append(lock.acquire(blocking=False))
        if got_in[-1]:
            lock.release()

    def after_an_intruder(x, *arguments):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(intrude, x.turn.lock).result()
        return original(x, *arguments)

    monkeypatch.setattr(lazyt.SharedVariable, method, after_an_intruder)
    move(tmp_path / "saved", variables)
    assert got_in == [False, False]


def test_loaded_arrays_do_not_follow_the_file(cpu, tmp_path):
    lazyt.save(path := tmp_path / "saved", lazyt.shared(np.ones(3), "w"))
    arrays = lazyt.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert arrays["w"].tolist() == [1, 1, 1]


def test_a_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "saved").touch()
    path.chmod(0o640)
    lazyt.save(path, [])
    assert path.stat().st_mode & 0o777 == 0o640


def test_what_cannot_be_saved(cpu, tmp_path):
    with pytest.raises(TypeError, match=r"layer\.0 is"):
        lazyt.save(tmp_path / "saved", {"layer": [T.vector()]})
    with pytest.raises(ValueError, match="'1' is taken"):
        lazyt.save(tmp_path / "saved", [lazyt.shared(0, "1"), lazyt.shared(0)])
    with pytest.raises(FileNotFoundError, match="no folder"):
        lazyt.save(tmp_path / "missing" / "saved", [])
