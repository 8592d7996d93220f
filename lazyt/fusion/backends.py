"""What a back end does with a planned program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from lazyt.fusion.index import Symbol
from lazyt.fusion.schedule import Program, Target

if TYPE_CHECKING:
    import torch

Array = Any  # contiguous and aligned: a NumPy array if the back end `uses_numpy`, and otherwise a tensor on its device
Runner = Callable[..., Any]  # takes `Program.arguments`, and gives a list for `Program.results`


class Call(NamedTuple):
    """The values of a call's symbols, its arrays, and the positions of those that set sizes or that it updates."""

    values: Mapping[Symbol, int]
    arrays: Sequence[Array]
    scalars: Sequence[int]
    updated: Sequence[int]


class Executable(Protocol):
    """It can be pickled."""

    def serves(self, values: Mapping[Symbol, int]) -> bool:
        """Of sizes that meet its program's guards."""

    def bind(self, call: Call) -> Runner: ...


class Backend(Protocol):
    """If it `uses_numpy`, a runner takes anything, and gives None unless that is just like the call it is bound to."""

    name: str
    device: torch.device
    uses_numpy: bool

    def target(self) -> Target: ...

    def version(self) -> object:
        """Of the compilers and the machine, as far as an executable depends on them."""

    def compile(self, program: Program, earlier: Sequence[Any]) -> Executable:
        """The `earlier` executables are for the same class of sizes."""

    def sources(self, program: Program) -> Mapping[Any, Any]:
        """The code for each kernel, and for each resident loop that is one kernel."""
