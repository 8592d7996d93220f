"""`pp` and `debugprint`."""

import functools
import io
from types import SimpleNamespace

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt.core.expr import Op, Variable
from lazyt.printing import debugprint, pp

x, y, z = T.dvectors("x", "y", "z")
m, i = T.dmatrix("m"), T.ivector("i")
NAMES = vars(T) | {"x": x, "y": y, "z": z, "m": m, "i": i}


@pytest.mark.parametrize(
    "source",
    [
        "sigmoid(x) * sigmoid(-x)",
        "x + y * z",
        "(x + y) * z",
        "x - y - z",
        "x - (y - z)",
        "x / (y * z)",
        "x ** y ** z",
        "(x ** y) ** z",
        "-x ** 2",
        "(-x) ** -2",
        "(-2) ** x",
        "-(x + 0.1)",
        "(x < y) & ~(y == z) | (x != 1)",
        "(x < y) == (y <= z)",
        "(i << 1) + i // 2 % 3",
        "m + x * i",
        "cast(x, 'int8')",
        "where(x < 0, abs(x), polygamma(2, x) + psi(x))",
        "m @ x + x @ (m.T @ m) * (x @ y)",
        "sum(m, axis=1) / sum(m)",
        "m - max(m, axis=0, keepdims=True)",
        "x / (m * 2).shape[1]",
        "x.dimshuffle(0, 'x') * y",
        "m[:, 0] + m[i, 1] + x[i]",
        "inc_subtensor(x[i], y)",
        "concatenate([x, y], axis=0) + [1, 2]",
    ],
)
def test_pp_gives_back_what_was_written(source):
    assert pp(eval(source, dict(NAMES))) == source


def test_pp_of_a_gradient():
    a = T.dscalar("a")
    assert pp(T.grad(T.sigmoid(a), a)) == "1 * sigmoid(a) * sigmoid(-a)"
    assert pp(T.grad((x**2).sum(), x)) == "1 * 2 * x"


def test_pp_names_a_named_operand_but_defines_a_named_result():
    h = T.tanh(x)
    h.name = "h"
    assert [pp(h), pp(h + 1), pp(x)] == ["tanh(x)", "h + 1", "x"]


def test_pp_tells_unnamed_inputs_apart_and_abridges_large_constants():
    a, b = T.dvector(), T.dvector()
    assert pp(a * b + a) == "<float64[?] t0> * <float64[?] t1> + <float64[?] t0>"
    assert pp(x + np.zeros(100)) == "x + <float64 constant of shape (100,)>"


def test_pp_names_shared_subexpressions_without_changing_the_value():
    def repeated(start, functions):
        return functools.reduce(lambda h, _: functions.sin(h) + functions.cos(h) / 2, range(100), start)

    *definitions, result = pp(repeated(T.dscalar("t1"), T)).splitlines()
    assert len(definitions) <= 100
    names = {"sin": np.sin, "cos": np.cos, "t1": 0.3}
    exec("\n".join(definitions), names)
    assert (eval(result, names), names["t1"]) == (repeated(0.3, np), 0.3)


@pytest.mark.parametrize("show", [pp, functools.partial(debugprint, file="str")])
def test_deep_graphs_give_text_in_proportion(show):
    text = show(functools.reduce(lambda h, _: T.tanh(h), range(3000), x))
    assert text.count("tanh") >= 3000
    assert len(text) < 3000 * 200


def test_an_operation_with_no_spelling_of_its_own_is_a_call():
    assert pp(Variable(Op.LOOP, [x, y + 1], None, x.type)) == "loop(x, y + 1)"


def test_debugprint_lists_a_shared_node_once():
    h = T.exp(x)
    assert debugprint([h * (h + 1), h], file="str").splitlines() == [
        "multiply [id 0] float64[?]",
        "|- exp [id 1] float64[?]",
        "|  `- input 'x' [id 2] float64[?]",
        "`- add [id 3] float64[?]",
        "   |- exp [id 1] float64[?] ...",
        "   `- constant 1 [id 4] float64[]",
        "exp [id 1] float64[?] ...",
    ]


def test_debugprint_shows_nested_loop_bodies_after_the_graph():
    def total(row):
        sums, _ = lazyt.scan(lambda a, s: (s + T.sin(a), lazyt.until(s > 3)), row, T.constant(0, dtype="float64"))
        return T.cos(sums[-1])

    graph, outer, inner = debugprint(lazyt.scan(total, m)[0], file="str").split("Body of loop")
    assert ["cos" in part for part in (graph, outer, inner)] == [False, True, False]
    assert all(word in inner for word in ["sin", "starts as", "is a row of", "until: less"])


def test_debugprint_writes_to_a_file_and_takes_functions(capsys):
    text, file = debugprint(x + y, file="str"), io.StringIO()
    debugprint(SimpleNamespace(maker=SimpleNamespace(fgraph=SimpleNamespace(outputs=[x + y]))), file=file)
    assert debugprint(x + y) is None
    assert capsys.readouterr().out == file.getvalue() == text


def test_other_arguments_are_refused():
    for show in (pp, debugprint):
        with pytest.raises(TypeError, match="got 3"):
            show(3)
    with pytest.raises(ValueError, match="open file"):
        debugprint(x, file="graph.txt")
