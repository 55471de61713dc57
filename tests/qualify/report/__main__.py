"""Usage: report HOSTFILE RELEASE OPEN_MPI <RESULTS

Prints the qualification's file. A line of RESULTS is a case's name, result, seconds and log, with
tabs between them.
"""

import socket
import sys
import time
from pathlib import Path

import sections
from disguise import Disguise

UNKNOWN_NAMES = """
Not every host answered, so their names are not known and cannot be taken out of the logs.
This file therefore quotes none.
"""


def names_in(hostfile: Path) -> list[str]:
    lines = (line.partition("#")[0].split() for line in hostfile.read_text().splitlines())
    return [words[0].rpartition("@")[2] for words in lines if words]


def main() -> None:
    hostfile, release, open_mpi = sys.argv[1:]
    cases = [line.rstrip("\n").split("\t", 3) for line in sys.stdin]
    logs = {name: Path(log).read_text(errors="replace") for name, _, _, log in cases}
    failed = [name for name, result, _, _ in cases if result == "failed"]
    inventory = logs["qualify/inventory@site"]

    print(f"# Qualification of btl_ib {release}\n")
    print(f"{len(failed)} of {len(cases)} cases failed, with {open_mpi},", time.strftime("on %F."))
    rows = [(n, result, seconds, sections.outcome(logs[n])) for n, result, seconds, _ in cases]
    print(sections.table("Results", ("case", "result", "seconds", "counted"), rows), end="")

    listed = names_in(Path(hostfile))
    hosts = sorted({row[0] for row in sections.records(inventory, "system")})
    if len(hosts) < max(len(set(listed)), 1):
        print(UNKNOWN_NAMES, end="")
        return
    disguise = Disguise(hosts, [*listed, socket.gethostname()])
    print(sections.inventory(inventory, disguise), end="")
    print(sections.doctor(logs.get("qualify/doctor@site", ""), disguise), end="")
    print(sections.benchmark(logs.get("qualify/benchmark@site", ""), disguise), end="")
    for name in failed:
        print(sections.failure(name, logs[name], disguise), end="")


main()
