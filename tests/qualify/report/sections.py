"""The parts of the qualification's file, each from the log of one case."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from disguise import Disguise

Row = tuple[str, ...]


def table(title: str, heading: Row, rows: Iterable[Row]) -> str:
    lines = [" | ".join(cell.replace("|", "/") or "-" for cell in row) for row in rows]
    if not lines:
        return ""
    lines[:0] = [" | ".join(heading), " | ".join("---" for _ in heading)]
    return f"\n## {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def by_hosts(rows: Iterable[Row]) -> list[Row]:
    """Joins the rows that differ only in their first cell, the host."""
    hosts = defaultdict(list)
    for host, *rest in rows:
        hosts[tuple(rest)].append(host)
    return [
        (" ".join(sorted(names, key=lambda n: (len(n), n))), *rest) for rest, names in hosts.items()
    ]


def records(log: str, kind: str) -> list[Row]:
    """The lines of one kind that inventory.c has printed."""
    return [tuple(n.split("\t")[1:]) for n in log.splitlines() if n.startswith(kind + "\t")]


def inventory(log: str, disguise: Disguise) -> str:
    def rows(kind: str) -> list[Row]:
        return by_hosts(tuple(map(disguise.name, row)) for row in records(log, kind))

    systems = [(*row[:-1], ".".join(row[-1].split(".")[-2:])) for row in rows("system")]
    heading = ("hosts", "kernel", "machine", "system", "processor", "CPUs", "rdma-core")
    return table("Hosts", heading, systems) + table(
        "Adapters",
        ("hosts", "device", "driver", "vendor:part", "board", "firmware"),
        rows("adapter"),
    )


def doctor(log: str, disguise: Disguise) -> str:
    found = re.search(r"^\{$.*?^\}$", log, re.MULTILINE | re.DOTALL)
    if found is None:
        return ""
    report = json.loads(found.group())

    def rows(name: str, *keys: str) -> list[Row]:
        return [
            tuple(disguise.text(" ".join(str(row[key] or "").split())) for key in keys)
            for row in report[name]
        ]

    ports = rows("ports", "host", "port", "fabric", "state", "speed_mbits", "mtu", "used")
    hosts = rows("hosts", "host", "open_mpi", "memlock_kib", "registration_cache")
    hosts = [(host, version, limit or "no limit", cache) for host, version, limit, cache in hosts]
    ends = ("from", "from_port", "to", "to_port")
    paths = rows("paths", *ends, "verdict", "bandwidth_mbits", "round_trip_ns")
    findings = rows("findings", "host", "severity", "problem", "cure")
    # The search path is the runner's own.
    settings = [row for row in rows("settings", "host", "name", "value") if "path" not in row[1]]
    return (
        table(
            "Ports", ("hosts", "port", "fabric", "state", "Mbit/s", "MTU", "used"), by_hosts(ports)
        )
        + table("Ranks", ("hosts", "Open MPI", "locked KiB", "registration cache"), by_hosts(hosts))
        + table("Settings", ("hosts", "name", "value"), by_hosts(settings))
        + table(
            "Paths", ("from", "port", "to", "port", "verdict", "Mbit/s", "round trip, ns"), paths
        )
        + table(
            "The doctor's findings", ("hosts", "severity", "problem", "cure"), by_hosts(findings)
        )
    )


def benchmark(log: str, disguise: Disguise) -> str:
    port = re.search(r"^## Hosts .*, (\S+)$", log, re.MULTILINE)
    found = re.search(r"^(Times are from .*?)\n^Took \d+ s", log, re.MULTILINE | re.DOTALL)
    if port is None or found is None:
        return ""
    ucx = re.search(r"^UCX [\d.]+$", log, re.MULTILINE)
    rival = f", beside {ucx.group()}" if ucx else ""
    return disguise.text(f"\n## Benchmark\n\nOn {port.group(1)}{rival}.\n{found.group(1)}")


def outcome(log: str) -> str:
    """What a case's jobs of mpi_suite have counted."""
    passed, failed = (len(re.findall(rf"^{word} ", log, re.MULTILINE)) for word in ("PASS", "FAIL"))
    if passed + failed == 1 and (soak := re.search(r"crossed=.* recoveries=\d+", log)):
        return soak.group()
    counted = [f"{passed} tests passed, {failed} failed"] if passed + failed else []
    return "; ".join(counted + re.findall(r"^NOTE (.*)", log, re.MULTILINE))


def failure(name: str, log: str, disguise: Disguise) -> str:
    routine = re.compile(r"\+ '|PASS |btl/ib: report: |(system|adapter)\t| *[]{}\"]|-*$")
    lines = [line for line in log.splitlines() if not routine.match(line)][-40:]
    return f"\n## The end of {name}\n\n" + "".join(f"    {disguise.text(n)}\n" for n in lines)
