"""What `explain` and its picture say, and that a name is never more than text in them."""

import ast
import html
import inspect
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from property.forms import forced

import lazyt
import lazyt.tensor as T
from lazyt.printing import pydotprint

pytestmark = pytest.mark.usefixtures("cpu")

NAMES = ['a"] x [label="b', "<script>it's</script> &lt;", "ends in \\N\\", "two\nlines\x1b[2J"]


def ones(*shape):
    return np.ones(shape, "float32")


def next_line():
    return f"test_explain.py:{inspect.currentframe().f_back.f_lineno + 1}"


def recurrence(step=lambda row, h: T.tanh(row + h), **options):
    x = T.fmatrix("x")
    return lazyt.function([x], lazyt.scan(step, x, T.zeros_like(x[0]), **options)[0])


@pytest.mark.parametrize("target", [None, "sm_90"])
def test_a_kernel_names_its_lines_and_a_gradient_the_forward_line(target):
    x = T.fvector("x")
    line = next_line()
    y = T.sum(T.log(1 + T.exp(x)) * T.sin(x))
    gradient = T.grad(y, x)
    plan = lazyt.function([x], [y, gradient]).explain(ones(9), target=target)
    assert {str(found) for kernel in plan.kernels for found in kernel.lines} == {line, f"gradient of {line}"}
    for report in str(plan), html.unescape(plan._repr_html_()):
        assert "y = T.sum(T.log(1 + T.exp(x)) * T.sin(x))" in report and "cos" in report
    assert html.escape(plan.kernels[0].source) in plan._repr_html_()


def test_without_arguments_it_explains_the_latest_call(device):
    x, n = T.fvector("x"), T.lscalar("n")
    f = lazyt.function([x, n], x[:n] * 2)
    with pytest.raises(TypeError, match=r"call the function first, or use explain\(x, n\)"):
        f.explain()
    for length, count in [(100, 50), (100, 20), (100, 20), (70, 60), (100, 50)]:
        f(ones(length), count)
        f.explain(ones(9), 8)
        assert f.explain().bytes_moved == 8 * count


def test_a_plan_from_the_disk_cache_is_explained_in_full():
    plans = []
    for _ in range(2):
        (f := recurrence())(ones(5, 6))
        plans.append(str(f.explain()))
    assert plans[0] == plans[1] and "test_explain.py" in plans[1]


def test_a_jit_function_is_explained():
    f = lazyt.jit(lambda parameters, x: T.tanh(x * parameters["gain"]))
    with pytest.raises(TypeError, match=r"first.*'parameters'"):
        f.explain()
    assert f.explain({"gain": 2.0}, x=ones(8), target="sm_90").kernels[0].operations[-1] == "tanh"
    f({"gain": ones(50)}, ones(50))
    assert f.explain().bytes_moved == 3 * 200


@pytest.mark.parametrize(
    ("step", "shape", "target", "phrases"),
    [
        (lambda row, h: T.tanh(row + h), (9, 8), None, ["host-driven", "too little work"]),
        (lambda row, h: T.tanh(row + h), (900, 800), None, ["resident in", "independent"]),
        (lambda row, h: T.tanh(row + h), (9, 800), "sm_90", ["resident in", "fits one program"]),
        (lambda row, h: T.sort(row + h), (9, 8), "sm_90", ["host-driven", "calls a library"]),
        (lambda row, h: T.tanh(row + h.sum()), (90, 10**5), "sm_90", ["replayed 16", "recorded once", "more than"]),
        (lambda row, h: row + 0.5 * h, (4000, 2), "sm_90", ["parallel in time", "affine"]),
        (lambda row, h: (row + h, lazyt.until(h[0] > 3)), (9, 8), None, ["up to 9 steps", "`until`"]),
    ],
)
def test_a_loop_says_its_form_and_why(step, shape, target, phrases):
    text = " ".join(str(recurrence(step).explain(np.empty(shape, "float32"), target=target)).split())
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert not re.search(r"stage over [^|]* does copy", text)


def test_a_loop_in_chunks_says_so():
    x, w = T.fmatrix("x"), T.fmatrix("w")
    states, _ = lazyt.scan(lambda row, h: T.tanh(row @ w + h), x, T.zeros_like(w[0]))
    with forced("in chunks"):
        assert "in chunks" in str(lazyt.function([x, w], states[-1]).explain(ones(500, 16), ones(16, 16)))


def test_one_side_of_an_ifelse_is_a_branch():
    x, c = T.fvector("x"), T.lscalar("c")
    text = str(lazyt.function([x, c], lazyt.ifelse.ifelse(c > 0, T.exp(x), T.sin(x))).explain(ones(9), 1))
    assert text.count("branch of an ifelse") == 2


def labels_and_edges(dot):
    labels = dict(re.findall(r'^ *(n\d+) \[label="((?:[^"\\]|\\.)*)"', dot, re.MULTILINE))
    names = {node: label.split("\\n")[0] for node, label in labels.items()}
    return list(labels.values()), {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}


def test_the_picture_follows_the_data_through_a_loop(tmp_path):
    f = recurrence(name="cell")
    edges = {("x", "add"), ("state", "add"), ("add", "tanh"), ("tanh", "state"), ("tanh", "output 0")}
    before = pydotprint(f).dot
    f(ones(5, 6))
    after = pydotprint(f, tmp_path / "f.dot").dot
    assert labels_and_edges(before)[1] == labels_and_edges(after)[1] == edges
    assert "kernel" not in before and re.search(r"label=\"loop 'cell' of 5 steps[^}]*label=\"kernel", after)
    assert (tmp_path / "f.dot").read_text() == after


def test_drawing_without_graphviz_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    picture = pydotprint(T.exp(T.fvector("x")))
    assert picture._repr_svg_() is None
    with pytest.raises(RuntimeError, match=r"lazyt\[pictures\]"):
        picture.save(tmp_path / "f.svg")


def named(name):
    """A function in which an input, a shared variable, a result, a loop and an operation all have this name."""

    class Double(lazyt.Op):
        itypes, otypes = [T.fvector], [T.fvector]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0]

        def __str__(self):
            return name

    x, w = T.fvector(name), lazyt.shared(ones(3), name)
    (y := Double()(x) + w).name = name
    states, _ = lazyt.scan(lambda h: h + y, outputs_info=y, n_steps=2, name=name)
    return lazyt.function([x], states[-1], updates={w: y}, name=name, profile=True)


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, attributes))
    parser.feed(page)
    return tags


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_reports(name):
    plain, odd = (named(text).explain(ones(3), target="sm_90") for text in ("plain", name))
    shown = name.replace("\n", "\\n").replace("\x1b", "\\x1b")
    assert tags_of(odd._repr_html_()) == tags_of(plain._repr_html_()) and shown in html.unescape(odd._repr_html_())
    assert str(odd).count("\n") == str(plain).count("\n") and "\x1b" not in str(odd)
    outside_labels = [re.sub(r'"(?:[^"\\\n]|\\.)*"', "", plan.picture().dot) for plan in (plain, odd)]
    assert outside_labels[0] == outside_labels[1]
    first_lines = [re.match(r"(?:[^\\]|\\[^n])*", label)[0] for label in labels_and_edges(odd.picture().dot)[0]]
    assert shown in [html.unescape(re.sub(r"\\(.)", r"\1", line)) for line in first_lines]
    for ours, theirs in zip(odd.kernels, plain.kernels, strict=True):
        assert [type(x) for x in ast.walk(ast.parse(ours.source))] == [
            type(x) for x in ast.walk(ast.parse(theirs.source))
        ]


def test_a_name_stays_text_in_generated_code(device):
    f = named("".join(NAMES))
    assert f(ones(3)).tolist() == [9, 9, 9]
    assert not any(name in kernel.source for kernel in f.explain().kernels for name in NAMES)
    assert "<script>" not in f.profile._repr_html_() and "\x1b" not in str(f.profile)


def test_reprs():
    x, w = T.fmatrix("x"), lazyt.shared(ones(2, 3), "w")
    line = next_line()
    y = T.tanh(x + w)
    assert repr(x) == "<'x': float32[?, ?]>" and repr(y) == f"<tanh: float32[?, ?], from {line}>"
    assert repr(w) == "<shared 'w': float32[2, 3] on cpu>"
    f = lazyt.function([x], y.sum(), updates={w: y}, name="train")
    assert repr(f) == "<lazyt function train(x: float32[?, ?]) -> (float32[]), updates 1 shared>"


@pytest.mark.parametrize("module", [lazyt, lazyt.gradient, lazyt.printing, lazyt.scan_module])
def test_public_names_have_docstrings(module):
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    docs = {name: getattr(module, name).__doc__ for name in names}
    # A dataclass without a docstring gets its signature for one.
    assert docs and [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []


def test_importing_lazyt_imports_neither_torch_nor_graphviz():
    code = "import sys, lazyt; print({'torch', 'graphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("target", [None, "sm_90"])
@pytest.mark.parametrize("truncate", [-1, 5000])
def test_the_gradient_of_a_nested_until_loop_counts_the_steps_it_may_take(target, truncate):
    x, w = T.fvector("x"), T.fmatrix("w")

    def inner(h):
        return T.tanh(h @ w), lazyt.until(h.sum() > 3)

    def outer(h):
        return lazyt.scan(inner, outputs_info=h, n_steps=7, truncate_gradient=truncate)[0][-1]

    states, _ = lazyt.scan(outer, outputs_info=x, n_steps=5)
    plan = lazyt.function([x, w], T.grad(states[-1].sum(), [x, w])).explain(ones(6), ones(6, 6), target=target)
    assert max(kernel.launches for kernel in plan.kernels) <= 5 * 7 and plan.bytes_moved < 5 * 7 * 4000


def test_a_resident_gpu_loop_reads_its_weights_once():
    x, w = T.fmatrix("x"), T.fmatrix("w")
    f = lazyt.function([x, w], lazyt.scan(lambda row, h: T.tanh(row + h @ w), x, T.zeros_like(x[0]))[0])
    short, long = (f.explain(ones(steps, 32), ones(32, 32), target="sm_90").bytes_moved for steps in (100, 200))
    rows_in_and_out, weights = 2 * 100 * 32 * 4, 32 * 32 * 4
    assert long - short == rows_in_and_out and weights <= short - rows_in_and_out < 2 * weights
