import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from property.vector_units import use_avx2

import lazyt
from lazyt.triton_gen import compiler, interpreter

DEVICES = ["cpu", "interpret", *(["cuda"] if torch.cuda.is_available() else [])]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--devices", default=",".join(DEVICES), help="the back ends to test, separated by commas")
    parser.addoption("--avx2", action="store_true", help="generate CPU code for AVX2, whatever else the host has")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.getoption("--devices").split(","), indirect=True)


def pytest_configure(config):
    if config.getoption("--avx2"):
        use_avx2()
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(2)  # enough to test threading, without workers crowding each other out


@pytest.fixture
def device(request, monkeypatch):
    """Runs a test on each back end. The interpreter accepts what the compiler rejects, so each kernel meets both."""
    launcher = interpreter.launcher

    def compiling_launcher(source):
        assert compiler.compile_kernel(source, 90).asm["cubin"]
        return launcher(source)

    monkeypatch.setattr(interpreter, "launcher", compiling_launcher)
    monkeypatch.setattr(lazyt.config, "device", request.param)
    return request.param


@pytest.fixture
def cpu(monkeypatch):
    """For what is decided before any back end sees the graph, and for sweeps too wide to compile for each."""
    monkeypatch.setattr(lazyt.config, "device", "cpu")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    """Tests change the planner's constants, of which a stored plan knows nothing."""
    monkeypatch.setattr(lazyt.config, "cache_dir", tmp_path / "cache")
    monkeypatch.setenv("LAZYT_CACHE_DIR", lazyt.config.cache_dir)
