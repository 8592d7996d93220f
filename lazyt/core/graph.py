"""Walks over directed acyclic graphs. None recurses, so depth is no limit."""

from collections.abc import Callable, Generator, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Answer = TypeVar("Answer")
Outcome = TypeVar("Outcome")


def toposort(roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Every node reachable from `roots`, each after those it has edges to."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(edges(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def evaluate(
    question: Node, rule: Callable[[Node], Generator[Node, Answer, Answer]], memo: dict[Node, Answer]
) -> Answer:
    """Run a memoised recursive function that makes its recursive calls as `answer = yield question`."""
    if question in memo:
        return memo[question]
    stack = [(question, rule(question))]
    answer = None
    while stack:
        current, frame = stack[-1]
        try:
            asked = frame.send(answer)  # type: ignore[arg-type]
        except StopIteration as finished:
            answer = memo[current] = finished.value
            stack.pop()
            continue
        if asked in memo:
            answer = memo[asked]
        else:
            stack.append((asked, rule(asked)))
            answer = None
    return memo[question]


def answer_with(oracle: Callable[[Node], Answer], rule: Generator[Node, Answer, Outcome]) -> Outcome:
    """Run one call of such a function, with `oracle` answering in place of the recursion."""
    try:
        asked = next(rule)
        while True:
            asked = rule.send(oracle(asked))
    except StopIteration as finished:
        return finished.value
