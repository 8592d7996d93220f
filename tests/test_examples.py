"""Each example judges itself against an outside answer, so these tests run them and read the verdicts."""

import importlib
import sys
from pathlib import Path

import pytest

import lazyt

for package in ["arch", "matplotlib", "sklearn", "statsmodels", "tqdm"]:
    pytest.importorskip(package, reason="needs the `examples` extra")

SHORTER = {
    "char_lstm": ["--steps", "30"],
    "hmc": ["--chains", "2"],
    "torch_cell": ["--steps", "30"],
    "train_rnn": ["--steps", "30"],
}
EXAMPLES = sorted(path.stem for path in (Path(__file__).parent.parent / "examples").glob("*.py"))


@pytest.fixture
def run_example(cpu, monkeypatch, tmp_path):
    """Runs in this process, since importing the libraries takes longer than most examples do."""
    monkeypatch.chdir(tmp_path)

    def run(name, *options):
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *SHORTER.get(name, []), *options])
        return importlib.import_module(f"examples.{name}").main()

    yield run
    importlib.import_module("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "train_rnn"])
def test_an_example_agrees_with_its_outside_answer(run_example, name, capsys):
    assert run_example(name) == 0
    assert "The answers agree" in capsys.readouterr().out
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_first_example_shows_its_plan(run_example, capsys):
    run_example("train_rnn")
    assert "plan for cpu" in capsys.readouterr().out


def test_a_wrong_answer_fails_and_is_still_plotted(run_example, monkeypatch, capsys):
    monkeypatch.setattr("examples.bowl.SCHEDULE", [(0.1, 2)])
    assert run_example("bowl", "--plot", "short.svg") == 1
    assert "DISAGREE" in capsys.readouterr().out and Path("short.svg").exists()


def test_the_fits_are_timed_beside_their_peers(cpu, capsys):
    fits = importlib.import_module("benchmarks.fits")
    assert fits.main(["--seconds", "0"]) == 0
    output = capsys.readouterr().out
    assert f"lazyt {lazyt.__version__}" in output
    assert [output.count(f"| {library} |") for library in ["lazyt", "arch", "statsmodels"]] == [2, 1, 1]
