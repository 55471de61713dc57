"""The targets of each testbed, and a verdict on each.

holds      the ratio meets the target
level      the target is to be level, and the ratio misses it by at most 5%
unclear    the ratio misses the target, but its interval does not
MISSED     none of these
no figure  the run measured our contender, but not what it is compared with
"""

import statistics
from dataclasses import dataclass, field

from samples import TOLERANCE, Ratio, Samples
from tables import digits, in_bytes

PEERS = ("openib", "ucx", "libfabric")  # tcp is not a verbs peer
LEVEL = 1.0
MIB = 1 << 20


def more_is_better(measure: str) -> bool:
    return measure == "rate" or measure.endswith("bandwidth")


def meets(measure: str, ratio: float, goal: float) -> bool:
    return ratio >= goal if more_is_better(measure) else ratio <= goal


def wording(measure: str, goal: float) -> str:
    if goal == LEVEL:
        return "level"
    return f"at {'least' if more_is_better(measure) else 'most'} {goal:g}"


def verdict_on(measure: str, ratio: Ratio, goal: float) -> str:
    if meets(measure, ratio.value, goal):
        return "holds"
    if goal == LEVEL and abs(ratio.value - 1) <= TOLERANCE:
        return "level"
    if any(meets(measure, end, goal) for end in ratio.interval or ()):
        return "unclear"
    return "MISSED"


@dataclass
class Judge:
    """Judges one of our contenders."""

    samples: Samples
    ours: str
    lines: list[str] = field(default_factory=list)
    unsettled: set[tuple[str, int]] = field(default_factory=set)

    def say(self, verdict: str, text: str) -> None:
        self.lines.append(f"    {verdict:<9}  {text}")

    def against_best(
        self, measure: str, size: int, rivals: tuple[str, ...]
    ) -> "tuple[Ratio, str] | None":
        ratios = [
            (ratio, rival)
            for rival in rivals
            if (ratio := self.samples.ratio(measure, size, self.ours, rival))
        ]
        if not ratios:
            return None
        worst = (min if more_is_better(measure) else max)(ratios, key=lambda each: each[0].value)
        if not worst[0].is_settled:
            self.unsettled.add((measure, size))
        return worst

    def compare(
        self, what: str, measure: str, size: int, rivals: tuple[str, ...], goal: float
    ) -> None:
        if not self.samples.values(measure, size, self.ours):
            return
        found = self.against_best(measure, size, rivals)
        if found is None:
            self.say("no figure", f"{what}: nothing from {' '.join(rivals)}")
            return
        ratio, rival = found
        ran = [name for name in rivals if self.samples.values(measure, size, name)]
        among = f", the best of {' '.join(ran)}" if len(rivals) > 1 else ""
        doubt = "" if ratio.is_settled else "; not within 5%"
        text = f"{what}: {ratio} of {rival}{among} (target: {wording(measure, goal)}){doubt}"
        self.say(verdict_on(measure, ratio, goal), text)

    def at_every_size(self, measure: str, goal: float) -> None:
        """One line for all sizes: the worst, and each that misses."""
        sizes = [
            s for s in self.samples.sizes(measure) if self.samples.values(measure, s, self.ours)
        ]
        if len(sizes) < 2:
            return
        found = {size: best for size in sizes if (best := self.against_best(measure, size, PEERS))}
        if not found:
            self.say("no figure", f"{measure} at every size: nothing from {' '.join(PEERS)}")
            return
        worst = (min if more_is_better(measure) else max)(found, key=lambda s: found[s][0].value)
        ratio, rival = found[worst]
        text = f"{measure} at {len(found)} sizes: at worst {ratio} of {rival} at {in_bytes(worst)}"
        text += f" (target: {wording(measure, goal)})"
        verdicts = {size: verdict_on(measure, best[0], goal) for size, best in found.items()}
        if misses := [in_bytes(size) for size in found if verdicts[size] != "holds"]:
            text += f"; misses {', '.join(misses)}"
        if doubts := sum(not best[0].is_settled for best in found.values()):
            text += f"; {doubts} not within 5%"
        self.say(min(verdicts.values(), key=("MISSED", "unclear", "holds").index), text)

    def scales(self, what: str, measure: str, few: int, many: int, goal: float) -> None:
        before = self.samples.values(measure, few, self.ours)
        after = self.samples.values(measure, many, self.ours)
        if before and after:
            ratio = after[0] / before[0]
            text = f"{what}: {ratio:.2f} of the instructions (target: at most {goal:g})"
            self.say("holds" if ratio <= goal else "MISSED", text)

    def pins_at_most(self, goal: float) -> None:
        if values := self.samples.values("pinned", 2, self.ours):
            pinned = statistics.median(values)
            text = f"pinned after first contact: {digits(pinned)} MiB (target: at most {goal:g})"
            self.say("holds" if pinned <= goal else "MISSED", text)


def judge_windows(judge: Judge) -> None:
    rivals = ("osc-rdma", *PEERS)
    judge.compare("instructions of a put", "putcost.mpi", 8, ("ucx",), 0.6)
    judge.compare("instructions of a get", "getcost.mpi", 8, ("ucx",), 0.6)
    judge.compare("8 B put", "put", 8, rivals, LEVEL)
    judge.compare("8 B get", "get", 8, rivals, LEVEL)
    judge.compare("fetch-and-op", "fetchop", 8, rivals, 0.6)
    judge.compare("compare-and-swap", "swap", 8, rivals, 0.6)
    judge.compare("8 B accumulate", "accumulate", 8, rivals, 0.6)
    judge.compare("lock, put and unlock", "lock", 8, rivals, LEVEL)
    judge.compare("1 MiB accumulate", "accbandwidth", MIB, rivals, 2)
    for size in (MIB, 4 * MIB):
        judge.compare(f"{in_bytes(size)} puts", "putbandwidth", size, ("raw",), 0.95)
        judge.compare(f"{in_bytes(size)} gets", "getbandwidth", size, ("raw",), 0.95)


def judge_btl(judge: Judge, testbed: str) -> None:
    judge.compare("instructions inside the BTL", "instructions", 8, ("openib",), 0.5)
    if testbed in ("model", "cluster"):
        for peers in (2, 64):
            judge.compare(f"idle progress, {peers} peers", "idle", peers, ("openib",), LEVEL)
        judge.compare("8 B message rate", "rate", 8, PEERS, 1.5)
        judge.at_every_size("latency", 1.05)
        judge.at_every_size("bandwidth", 0.95)
        judge_windows(judge)
        judge.compare("start-up, 32 ranks", "startup", 32, ("openib",), LEVEL)
        for suffix, where in (("", "inside the BTL"), (".stack", "whole stack")):
            judge.scales(f"ten times the peers, {where}", f"peers{suffix}", 6, 60, 1.2)
            judge.scales(f"ten times the requests, {where}", f"requests{suffix}", 64, 640, 1.2)
    else:
        judge.compare("8 B message rate", "rate", 8, PEERS, 3)
    if testbed == "model":
        judge.compare("8 B latency", "latency", 8, ("openib",), 0.9)
        judge.compare("8 B latency", "latency", 8, ("ucx",), LEVEL)
    else:
        judge.compare("8 B latency", "latency", 8, PEERS, LEVEL)
        judge.compare("8 B latency", "latency", 8, ("raw",), 1.15)
        judge.pins_at_most(2.5)
    for measure, what in (("bandwidth", "bandwidth"), ("bibandwidth", "bandwidth both ways")):
        for size in (size for size in judge.samples.sizes(measure) if size >= MIB):
            judge.compare(f"{in_bytes(size)} {what}", measure, size, ("raw",), 0.95)
            judge.compare(f"{in_bytes(size)} {what}", measure, size, PEERS, LEVEL)


def judge_pml(judge: Judge, testbed: str) -> None:
    if testbed not in ("model", "cluster"):
        judge.compare("8 B message rate", "rate", 8, PEERS, 3)
        judge.compare("4 KiB message rate", "rate", 4096, ("openib",), LEVEL)
        return
    judge.compare("instructions of a send and a receive", "sendcost.mpi", 8, ("ucx",), 0.75)
    judge.compare("instructions of an MPI_Isend", "isendcost.mpi", 8, ("ucx",), 0.9)
    judge.compare("instructions of an MPI_Irecv", "irecvcost.mpi", 8, ("ucx",), 0.65)
    judge.compare("8 B latency", "latency", 8, PEERS, 0.8)
    judge.compare("8 B message rate", "rate", 8, PEERS, 2)
    judge.at_every_size("latency", 1.05)
    judge.at_every_size("bandwidth", 0.95)
    for name in ("barrier", "allreduce", "alltoall"):
        judge.compare(f"instructions of {name}", f"{name}cost.mpi", 16, PEERS, 0.8)
    judge.scales("10,000 receives posted", "postedcost.mpi", 10, 10000, 1.5)
    judge.scales("10,000 messages unexpected", "unexpectedcost.mpi", 10, 10000, 1.5)
    judge.scales("ten times the peers, whole stack", "peers.stack", 6, 60, 1.1)


def judge_all(samples: Samples, testbed: str) -> list[Judge]:
    pml, btl = Judge(samples, "pml-ib"), Judge(samples, "ib")
    judge_pml(pml, testbed)
    judge_btl(btl, testbed)
    return [pml, btl]
