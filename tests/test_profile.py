"""What a profile counts. How long anything takes is not tested."""

import numpy as np
import pytest
from property.forms import forced

import lazyt
import lazyt.tensor as T


def sorted_product(**options):
    x = T.fmatrix("x")
    return lazyt.function([x], T.sort(T.tanh(x @ x)), **options)


def test_each_kernel_and_library_call_has_a_row(device, capsys):
    f, moved = sorted_product(profile=True), 0
    for n in 150, 150, 160:
        data = np.eye(n, dtype="float32")
        np.testing.assert_allclose(f(data), np.sort(np.tanh(data)), 1e-6)
        moved += f.explain().bytes_moved
    rows = f.profile.rows
    assert {row.name: row.launches for row in rows} == {"matmul": 3, "kernel 0": 3, "sort": 3}
    assert f.profile.calls == 3 and sum(row.bytes_moved for row in rows) == moved
    assert all(row.gigabytes_per_second == row.bytes_moved / row.seconds / 1e9 for row in rows)
    f.profile.summary()
    assert "GB/s" in (text := capsys.readouterr().out) and "tanh" in text and "test_profile.py" in text
    f.profile.reset()
    f(data)
    assert [row.launches for row in f.profile.rows] == [1, 1, 1]


def test_the_disk_cache_keeps_profiled_and_plain_functions_apart(cpu):
    for profile in False, True, True, False:
        (f := sorted_product(profile=profile))(np.eye(6, dtype="float32"))
        assert f.profile.rows[0].launches == 1 if profile else f.profile is None
        ((plan,),) = f._plans.plans.values()
        assert ("clock_gettime" in plan.executable.image.imports) == profile


@pytest.mark.parametrize(("form", "launches"), [("host-driven", 6), ("replayed", 6), ("resident", 1)])
def test_a_step_is_counted_each_time_and_a_resident_loop_once(device, form, launches):
    x = T.fmatrix("x")
    f = lazyt.function([x], lazyt.scan(lambda row, h: T.tanh(row + h), x, x[0])[0], profile=True)
    with forced(form):
        for _ in range(3):
            f(np.ones((6, 40), "float32"))
    assert [row.launches for row in f.profile.rows if "tanh" in row.operations] == [3 * launches]


def test_no_rate_is_given_for_a_size_that_is_only_estimated(cpu):
    x = T.fvector("x")
    f = lazyt.function([x], T.exp(x[x > 0]), profile=True)
    f(np.arange(-50, 5, dtype="float32"))
    assert [row.gigabytes_per_second for row in f.profile.rows if "exp" in row.operations] == [None]
