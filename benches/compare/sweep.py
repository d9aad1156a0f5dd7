"""Latency and bandwidth by message size, and the cliffs in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from libraries import TAUTLINE
from results import Figures

# The last size before each of Tautline's changes of protocol. The sweep takes it and the next.
SWITCHES = {
    "shm": [
        32,  # shares a cache line with its header
        (2 << 10) - 1,  # always goes through the caches
        64 << 10,  # eager
        (96 << 10) - 1,  # always copied through the ring
        (192 << 10) - 1,  # copied through it by any sender, between near CPUs
        2 << 20,  # and by a blocking one
    ],
    "tcp": [
        8 << 10,  # gathered by the kernel
        (16 << 10) - 1,  # copied out of the receive buffer
        17 << 10,  # coalesced with others
        254 << 10,  # eager
    ],
}
POWERS_OF_TWO = [1 << shift for shift in range(3, 23)]
MAX_BYTES = 16 << 20
# From one size to the next, a time should neither fall nor grow faster than the size does.
# Past this factor it is a cliff.
CLIFF = 1.25

LATENCY, STREAM = "latency", "stream"


def usual_sizes(transport: str) -> list[int]:
    return POWERS_OF_TWO + [last + step for last in SWITCHES[transport] for step in (0, 1)]


def rows(sizes: list[int]) -> list[str]:
    return [f"{kind}@{size}" for kind in (LATENCY, STREAM) for size in sorted(set(sizes))]


def is_swept(row: str) -> bool:
    return "@" in row


def size_name(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass
class Curve:
    """One kind of row by size. It keeps to one placement, or that would look like cliffs."""

    kind: str
    placement: str
    points: dict[int, Figures]

    def times_ns(self, library: str) -> dict[int, float]:
        points = self.points.items()
        return {size: each.times_ns[library] for size, each in points if library in each.times_ns}

    def values(self, library: str) -> dict[int, float]:
        """Nanoseconds of latency, or megabytes a second."""
        times = self.times_ns(library)
        return times if self.kind == LATENCY else {n: 1e3 * n / t for n, t in times.items()}

    def cliffs(self) -> Iterator[tuple[int, str]]:
        """Each size at which Tautline has one, and how large it is."""
        for (small, before), (large, after) in pairwise(self.times_ns(TAUTLINE).items()):
            if not 1 / CLIFF <= after / before <= CLIFF * large / small:
                yield large, f"{after / before:.2f} times the time of {size_name(small)}"


def curves(figures: list[Figures], placement: str) -> list[Curve]:
    """With `most`, both kinds take the placement that leaves the fewest gaps."""
    swept = [each for each in figures if is_swept(each.row)]
    placements = sorted({each.placement for each in swept}, reverse=True)

    def coverage(name: str) -> tuple[int, int]:
        counts = [count for each in swept if each.placement == name for count in each.counts]
        return sum(map(bool, counts)), sum(counts)

    def curve(kind: str, name: str) -> Curve:
        points = {
            int(each.row.removeprefix(f"{kind}@")): each
            for each in swept
            if each.placement == name and each.row.startswith(kind)
        }
        return Curve(kind, name, dict(sorted(points.items())))

    if placement == "most":
        placements = sorted(placements, key=coverage)[-1:]
    elif placement != "both":
        placements = [name for name in placements if name == placement]
    found = [curve(kind, name) for kind in (LATENCY, STREAM) for name in placements]
    return [each for each in found if each.points]
