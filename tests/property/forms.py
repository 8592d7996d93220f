"""Makes the planner choose one form of loop, or the forms meant for large arrays, even at small sizes."""

import dataclasses
from contextlib import ExitStack
from unittest import mock

from lazyt.cpu_gen import backend
from lazyt.triton_gen.backend import TARGETS


def _constants(module, **values):
    return mock.patch.multiple(f"lazyt.{module}", **values)


def _as_if_large():
    for module in ("groups", "split", "planner", "roots", "blocking", "stand_ins", "tailor.rows", "tailor.sinking"):
        yield _constants(f"fusion.{module}", CACHED=16)
    yield _constants("fusion.split", NARROW=2, SHORTEST_ROW=2, LONGEST_RUN=4, CACHED_ROW=32)
    yield _constants("fusion.blocking", STREAMED_ROWS=2, SQUARE=2, STRIP=2)
    yield _constants("fusion.tailor.sinking", SHORTEST_ROW=2)
    yield _constants("cpu_gen.squares", SIDE=2)
    yield _constants("fusion.tailor.rows", MOST_COMPARISONS=16, SHORT_ROW=2, FEWEST_TOTALS=2)
    yield _constants("fusion.stand_ins", SMALL_PRODUCT=8, MOST_SELECTED_ELEMENTS=4, SHORTEST_HALF_SIDE=2)
    yield _constants("host.sorting", LEAST_FOR_MORE_CALLS=4, LEAST_FOR_THREADS=16, LEAST_FOR_RADIX_SORT=16)
    yield _constants("cpu_gen.render", WORK_FOR_A_THREAD=100)
    yield _constants("cpu_gen.steps", WORK_FOR_A_THREAD=100, MOST_STACK_BYTES=16)
    runs = {"column_run": (2, 4), "column_runs": 1, "least_parallel": 2}
    yield _constants("cpu_gen.backend", TARGET=dataclasses.replace(backend.TARGET, **runs))
    yield mock.patch.dict(TARGETS, {key: dataclasses.replace(x, **runs) for key, x in TARGETS.items()})


def _patches(form):
    if form == "as if large":
        yield from _as_if_large()
    if form in ("host-driven", "replayed"):
        yield _constants("fusion.planner", resident_loops=lambda *_: {})
    if form == "replayed":
        yield mock.patch.dict(TARGETS, {key: dataclasses.replace(x, replayed_steps=2) for key, x in TARGETS.items()})
    if form == "resident":
        yield _constants("fusion.residency", WORK_FOR_THREADS=1, LEAST_CPU_TILE=1, CPU_TILE=40, GPU_TILE=32, LIGHT=0)
        yield _constants("triton_gen.run", FIRST_WINDOW_BYTES=1)
    if form == "in chunks":
        yield _constants(
            "fusion.tailor.motion", SMALL_PRODUCT=0, MOST_PER_KEPT=0, MOST_EXTRA_ELEMENTS=2048, SHORTEST_CHUNK=2
        )
    if form == "parallel in time":
        yield _constants("fusion.tailor.parallel_time", SHORTEST=2)


def forced(form):
    stack = ExitStack()
    for patch in _patches(form):
        stack.enter_context(patch)
    return stack
