"""Figures as rows of a Markdown table."""


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def table_head(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")
