"""The figures of a run, and how sure the ratio of two contenders is."""

import csv
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# A ratio is settled once its interval lies this close to it.
TOLERANCE = 0.05


@dataclass(frozen=True)
class Ratio:
    """The median of the rounds' ratios, and its 95% interval if there are rounds enough for one."""

    value: float
    interval: "tuple[float, float] | None"
    is_count: bool  # of instructions, which one round settles

    @property
    def is_settled(self) -> bool:
        if self.interval is None:
            return self.is_count
        return all(abs(end / self.value - 1) <= TOLERANCE for end in self.interval)

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.value:.2f}"
        return f"{self.value:.2f} [{self.interval[0]:.2f}, {self.interval[1]:.2f}]"


def median_interval(values: list[float]) -> "tuple[float, float] | None":
    """The sign test's interval, which assumes nothing about how times are distributed."""
    ordered = sorted(values)
    n = len(ordered)
    outside = ways = 0
    while 40 * (ways := ways + math.comb(n, outside)) <= 2**n:
        outside += 1
    return (ordered[outside - 1], ordered[n - outside]) if outside else None


def is_count(measure: str) -> bool:
    name = measure.split(".")[0]
    return name.endswith("cost") or name in ("instructions", "idle", "peers", "requests")


class Samples:
    """samples.csv, by measure, size, contender and round."""

    def __init__(self, path: Path) -> None:
        self.rounds: dict[tuple[str, int, str], dict[int, float]] = defaultdict(dict)
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                key = (row["measure"], int(row["size"]), row["contender"])
                self.rounds[key][int(row["round"])] = float(row["value"])

    def values(self, measure: str, size: int, contender: str) -> list[float]:
        return list(self.rounds.get((measure, size, contender), {}).values())

    def sizes(self, measure: str) -> list[int]:
        return sorted({size for name, size, _ in self.rounds if name == measure})

    def ratio(self, measure: str, size: int, ours: str, theirs: str) -> "Ratio | None":
        """Pairs figures of the same round, so that a drift in the machine's speed cancels."""
        above = self.rounds.get((measure, size, ours), {})
        below = self.rounds.get((measure, size, theirs), {})
        ratios = [value / below[turn] for turn, value in above.items() if below.get(turn)]
        if not ratios:
            return None
        return Ratio(statistics.median(ratios), median_interval(ratios), is_count(measure))

    def write_summary(self, path: Path) -> None:
        lines = ["measure,size,contender,median,min,max,rounds"]
        for (measure, size, contender), rounds in self.rounds.items():
            values = list(rounds.values())
            figures = f"{statistics.median(values):g},{min(values):g},{max(values):g}"
            lines.append(f"{measure},{size},{contender},{figures},{len(values)}")
        path.write_text("\n".join(lines) + "\n")
