"""Markdown tables, printed a row at a time so that a run that is cut short keeps what it measured."""


def print_header(caption: str, *columns: str) -> None:
    print(f"{caption}\n")
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
