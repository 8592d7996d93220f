"""The user's line that a node is ascribed to, when a derivative or a compiler pass makes it."""

from contextvars import ContextVar

Origin = tuple[str, int]

ascribed = ContextVar[Origin | None]("ascribed", default=None)


class Derived(tuple[str, int]):
    """A file and a line. A `remark` says what the planner made of the loop there, and why."""

    is_gradient = False
    remark = ""


def derived(origin: Origin, is_gradient: bool = False, remark: str = "") -> Derived:
    new = Derived(origin)
    new.is_gradient, new.remark = is_gradient or is_of_gradient(origin), remark or remark_on(origin)
    return new


def is_of_gradient(origin: Origin) -> bool:
    return isinstance(origin, Derived) and origin.is_gradient


def remark_on(origin: Origin) -> str:
    return origin.remark if isinstance(origin, Derived) else ""


class AscribedTo:
    """Nodes made in this context get `origin`, instead of the line that happens to be running."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._token = ascribed.set(self._origin)

    def __exit__(self, *error: object) -> None:
        ascribed.reset(self._token)
