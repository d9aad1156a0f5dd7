"""The samples of a comparison, and the figures that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from libraries import TAUTLINE

# A cache line that is handed over faster than this stayed within one shared cache.
NEAR_NS = 240
# With more than two ranks the hand-over is not measured.
UNKNOWN = "any"


@dataclass(frozen=True)
class Sample:
    transport: str
    row: str
    library: str
    time_ns: float
    line_ns: float

    @property
    def placement(self) -> str:
        return UNKNOWN if self.line_ns == 0 else "near" if self.line_ns < NEAR_NS else "far"


@dataclass
class Figures:
    """One row's medians under one placement of the CPUs."""

    row: str
    placement: str
    line_ns: float
    times_ns: dict[str, float]
    # The number of samples of each library in the comparison, the fewest first.
    counts: list[int]

    @property
    def ratio(self) -> float | None:
        """Tautline's time over the fastest peer's, if every library has a time."""
        peers = [time for library, time in self.times_ns.items() if library != TAUTLINE]
        return self.times_ns[TAUTLINE] / min(peers) if peers and self.counts[0] else None


@dataclass
class Results:
    machine: str
    ranks: int
    versions: dict[str, str] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, paths: list[Path]) -> "Results":
        """Pools the samples of several runs."""
        runs = [json.loads(path.read_text()) for path in paths]
        pooled = cls(runs[0]["machine"], runs[0]["ranks"])
        for run in runs:
            if (run["machine"], run["ranks"]) != (pooled.machine, pooled.ranks):
                raise ValueError("the runs differ in machine or in number of ranks")
            for library, version in run["versions"].items():
                if pooled.versions.setdefault(library, version) != version:
                    raise ValueError(f"the runs differ in the version of {library}")
            pooled.samples += [Sample(**sample) for sample in run["samples"]]
        return pooled

    def transports(self) -> list[str]:
        return sorted({sample.transport for sample in self.samples})

    def libraries(self, transport: str) -> list[str]:
        names = dict.fromkeys(s.library for s in self.samples if s.transport == transport)
        return sorted(names, key=lambda name: name == TAUTLINE)

    def figures(self, transport: str) -> list[Figures]:
        """For every row and placement that has a sample, in the order of the rows."""
        libraries = self.libraries(transport)
        rows: dict[str, dict[str, list[Sample]]] = {}
        for sample in self.samples:
            if sample.transport == transport:
                rows.setdefault(sample.row, {}).setdefault(sample.placement, []).append(sample)
        return [
            summarise(samples, libraries)
            for placements in rows.values()
            for _, samples in sorted(placements.items(), reverse=True)
        ]


def summarise(samples: list[Sample], libraries: list[str]) -> Figures:
    times = {name: [s.time_ns for s in samples if s.library == name] for name in libraries}
    return Figures(
        samples[0].row,
        samples[0].placement,
        statistics.median(sample.line_ns for sample in samples),
        {name: statistics.median(each) for name, each in times.items() if each},
        sorted(map(len, times.values())),
    )


def choose(figures: list[Figures], placement: str) -> list[Figures]:
    """With `most`, each row's placement is the one in which its rarest library is commonest."""
    if placement != "most":
        return [each for each in figures if placement in ("both", each.placement)]
    return [
        max((each for each in figures if each.row == row), key=lambda each: each.counts)
        for row in dict.fromkeys(each.row for each in figures)
    ]
