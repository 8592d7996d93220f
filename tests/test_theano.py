"""`lazyt.theano`. Installing it changes the whole process, so that happens only in child processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import lazyt
from lazyt.theano import flags
from lazyt.theano.__main__ import main

ROOT = Path(__file__).parent.parent


def run(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "THEANORC": "", "THEANO_FLAGS": "", "LAZYT_FLOATX": ""}
    environment |= {"LAZYT_CACHE_DIR": lazyt.config.cache_dir, **variables}
    command = [sys.executable, "-m", "lazyt.theano", *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=300)


def test_theano_programs():
    checks = sorted((ROOT / "tests" / "theano_programs").glob("check_*.py"))
    result = run("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", *checks, THEANO_FLAGS="device=cpu")
    assert checks and result.returncode == 0, result.stdout + result.stderr


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "neighbour.py").write_text("from theano import config")
    (script := tmp_path / "script.py").write_text(
        "import sys, neighbour\nprint(__name__, sys.argv[1:], neighbour.config.floatX)\nsys.exit(3)"
    )
    result = run(script, "-m", "two words")
    assert (result.returncode, result.stdout) == (3, "__main__ ['-m', 'two words'] float64\n")


def test_the_command_explains_mistakes():
    for arguments, message in [([], "usage"), (["-m"], "usage"), (["absent.py"], "no file 'absent.py'")]:
        with pytest.raises(SystemExit, match=message):
            main(arguments)
    assert run("-m", "this", THEANO_FLAGS="floatX=half").stderr.startswith("lazyt.theano: floatX=half in THEANO_FLAGS")


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.setattr(flags, "_inert", dict(flags._inert))
    for name in ("floatX", "device"):
        monkeypatch.setattr(lazyt.config, name, getattr(lazyt.config, name))
        monkeypatch.delenv(f"LAZYT_{name.upper()}", raising=False)

    def load(file="", text=""):
        (tmp_path / "rc").write_bytes(file.encode())
        monkeypatch.setenv("THEANORC", str(tmp_path / "rc"))
        monkeypatch.setenv("THEANO_FLAGS", text)
        flags.load()
        return lazyt.config.floatX, lazyt.config.device

    return load


def test_later_sources_of_flags_win(load, monkeypatch):
    file = "[global]\nfloatX = float32\ndevice = gpu1\n[lib]\ncnmem = 95%\n"
    assert load()[0] == "float64"
    assert load(file) == ("float32", "cuda:1")
    monkeypatch.setenv("LAZYT_DEVICE", "cpu")
    assert load(file) == ("float32", "cpu")
    assert load(file, "device=cuda, floatX=float64,gcc.cxxflags='-a,-b',allow_gc=False,") == ("float64", "cuda")
    assert (flags.config.lib.cnmem, flags.config.gcc.cxxflags, flags.config.allow_gc) == ("95%", "-a,-b", False)


@pytest.mark.parametrize(
    "file",
    [
        "\ufeff[global]\r\nfloatX=float32\r\n",
        "[Global]\nfloatx: 'float32'  # for the GPU",
        "[global]\nfloatX = float64\n[global]\nfloatX = float32",
        "  [global]\n  device = cpu\n    floatX = float32",
    ],
)
def test_theanorc_as_people_write_it(load, file):
    assert load(file)[0] == "float32"


def test_bad_flags_name_their_source(load):
    with pytest.raises(ValueError, match=r"rc must be .* under \[global\]"):
        load("floatX = float32")
    with pytest.raises(ValueError, match=r"device=opencl0:0 in .*rc"):
        load("[global]\ndevice = opencl0:0")
    with pytest.warns(UserWarning, match="'float32' no value"):
        load(text="float32")
