"""Does the arithmetic of bench/run."""

import argparse
import re
from pathlib import Path

from callgrind import print_results
from samples import Samples
from tables import print_tables
from targets import judge_all

CHATTER = re.compile(
    r"^(\+ |result |timed |profile |-*$)|btl/ib: report: |UCX +INFO|mca: bml: |ORTE_ERROR_LOG"
    r"|Valgrind|hwloc-gather"
)
COMPLAINT = re.compile(
    r"^(bench|p2p|instructions|ibmodel|btl/ib): |error|fail|unable|could ?n.t|could not|cannot"
    r"|not support|no (such|compon)|signal",
    re.IGNORECASE,
)


def cause_of_failure(log: Path) -> str:
    """The first complaint, or else the last line."""
    lines = [n for n in log.read_text(errors="replace").splitlines() if not CHATTER.search(n)]
    cause = next(filter(COMPLAINT.search, lines), lines[-1] if lines else "it printed nothing")
    return re.sub(r"^ *(\[[^]]*\] *)*", "", cause)[:200]


def report(folder: Path, testbed: str, contenders: list[str]) -> None:
    samples = Samples(folder / "samples.csv")
    samples.write_summary(folder / "summary.csv")
    print_tables(samples, contenders)
    for judge in judge_all(samples, testbed):
        if judge.lines:
            print(f"\n### Targets of {judge.ours}\n\n" + "\n".join(judge.lines))


def print_unsettled(folder: Path, testbed: str) -> None:
    judges = judge_all(Samples(folder / "samples.csv"), testbed)
    for measure, size in sorted({each for judge in judges for each in judge.unsettled}):
        print(measure, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("callgrind").add_argument("dumps", type=Path, nargs="+")
    commands.add_parser("failure").add_argument("log", type=Path)
    for name in ("report", "unsettled"):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path)
        command.add_argument("testbed")
        command.add_argument("contenders", nargs="*")
    arguments = parser.parse_args()
    if arguments.command == "callgrind":
        print_results(arguments.dumps)
    elif arguments.command == "failure":
        print(cause_of_failure(arguments.log))
    elif arguments.command == "report":
        report(arguments.folder, arguments.testbed, arguments.contenders)
    else:
        print_unsettled(arguments.folder, arguments.testbed)


main()
