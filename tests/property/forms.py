"""Makes the planner choose one form of loop even at small sizes."""

import dataclasses
from contextlib import ExitStack
from unittest import mock

from lazyt.triton_gen.backend import TARGETS


def _constants(module, **values):
    return mock.patch.multiple(f"lazyt.{module}", **values)


def _patches(form):
    if form in ("host-driven", "replayed"):
        yield _constants("fusion.planner", resident_loops=lambda *_: {})
    if form == "replayed":
        yield mock.patch.dict(TARGETS, {key: dataclasses.replace(x, replayed_steps=2) for key, x in TARGETS.items()})
    if form == "resident":
        yield _constants("fusion.residency", WORK_FOR_THREADS=1, LEAST_CPU_TILE=1, CPU_TILE=40, GPU_TILE=32)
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
