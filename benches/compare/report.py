"""The tables of a comparison."""

import os
import platform
from collections.abc import Iterator

import sweep
from libraries import output
from results import Figures, Results, choose
from table import Table

TITLES = {"shm": "Shared memory", "tcp": "TCP over loopback", "verbs": "Verbs"}


def describe_machine() -> str:
    lines = output(["lscpu"], {"LC_ALL": "C"}).splitlines()
    facts = {name.strip(): value.strip() for name, _, value in (s.partition(":") for s in lines)}
    cpus = f"{len(os.sched_getaffinity(0))} CPUs of {facts.get('Model name', platform.machine())}"
    if "CPU family" in facts:
        cpus += f" (family {facts['CPU family']}, model {facts['Model']})"
    if "Hypervisor vendor" in facts:
        cpus += f" under {facts['Hypervisor vendor']}"
    return f"{cpus}, Linux {platform.release().split('-')[0]}"


def preamble(results: Results) -> str:
    versions = ", ".join(f"`{name}` is {version}" for name, version in results.versions.items())
    return (
        f"{results.ranks} ranks on {results.machine}.\n{versions}.\n"
        "Each figure is a median of at least *runs* jobs. The *line* is a bare cache-line\n"
        "hand-over in ns. The *ratio* is Tautline's time over the fastest peer's.\n"
    )


def chosen_rows(results: Results, transport: str, placement: str) -> list[Figures]:
    named = [each for each in results.figures(transport) if not sweep.is_swept(each.row)]
    return choose(named, placement)


def cells(figures: Figures, values: list[float | None]) -> list[str]:
    return [
        f"{figures.line_ns:.0f}" if figures.line_ns else "-",
        str(figures.counts[0]),
        *("-" if value is None else f"{value:,.0f}" for value in values),
        "-" if figures.ratio is None else f"{figures.ratio:.2f}",
    ]


def tables(results: Results, placement: str) -> Iterator[Table]:
    for transport in results.transports():
        libraries = results.libraries(transport)
        head = ["line", "runs", *libraries, "ratio"]
        rows = [
            [each.row, each.placement, *cells(each, [each.times_ns.get(n) for n in libraries])]
            for each in chosen_rows(results, transport, placement)
        ]
        if rows:
            title = f"{TITLES[transport]}, ns per operation"
            yield Table(title, ["row", "CPUs", *head], rows, (0, 1))

        for curve in sweep.curves(results.figures(transport), placement):
            values = [curve.values(library) for library in libraries]
            cliffs = dict(curve.cliffs())
            rows = [
                [sweep.size_name(n), *cells(each, [v.get(n) for v in values]), cliffs.get(n, "")]
                for n, each in curve.points.items()
            ]
            unit = "latency in ns" if curve.kind == sweep.LATENCY else "bandwidth in MB/s"
            title = f"{TITLES[transport]}, {unit}, CPUs {curve.placement}"
            yield Table(title, ["size", *head, "cliff"], rows, (len(head) + 1,))
