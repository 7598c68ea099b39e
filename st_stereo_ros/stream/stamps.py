"""When one frame follows another, and the stamps between them."""

_MAX_GAP = 1_000_000_000  # Nanoseconds after which the previous frame says nothing.


def follows(previous: int | None, stamp: int) -> bool:
    """Return whether a stamp continues a stream: time has neither stood, gone back nor leapt."""
    return previous is not None and 0 < stamp - previous <= _MAX_GAP


def stamps_between(first: int, second: int, factor: int) -> dict[int, float]:
    """Return the stamps that cut an interval into `factor` parts, each with its time in 0..1."""
    stamps = (first + (second - first) * step // factor for step in range(1, factor))
    return {stamp: (stamp - first) / (second - first) for stamp in stamps if stamp > first}
