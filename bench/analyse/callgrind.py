"""From the callgrind dumps of bench/instructions to result lines and a profile."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# A cost belongs to an object and a function, or to one of these sums over calls.
CALLED_BY_BTL = ("", "called by the BTL")
EVENT_LOOP = ("", "event loop")
NOT_MPI = re.compile(r"libibmodel|libibverbs|libc\.|libevent|ld-|\?")


@dataclass
class Dump:
    measure: str = ""
    size: int = 0
    operations: int = 1
    fruitless_calls: int = 0
    costs: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))


def read_dump(path: Path) -> Dump:
    dump = Dump()
    library = function = callee = ""
    is_call = False
    for line in path.read_text(errors="replace").splitlines():
        name, _, value = line.partition("=")
        if line.startswith("desc: Trigger: Client Request: "):
            dump.measure, *numbers = line.split()[4:]
            dump.size, dump.operations, dump.fruitless_calls = map(int, numbers)
        elif name == "ob":
            library = Path(value).name
        elif name == "fn":
            function = value
        elif name == "cob":
            callee = Path(value).name
        elif name == "calls":
            is_call = True
        elif line[:1].isdigit():
            # After "calls=" this is what that call cost in all, and otherwise the function's own.
            cost = sum(map(int, line.split()[1:2]))
            if not is_call:
                dump.costs[library, function] += cost
            elif library.startswith("mca_btl_") and callee not in ("", library):
                dump.costs[CALLED_BY_BTL] += cost
            elif library.startswith("libopen-pal") and callee.startswith("libevent"):
                dump.costs[EVENT_LOOP] += cost
            is_call, callee = False, ""
    return dump


def results(dump: Dump, idle_call: dict[tuple[str, str], float]) -> Iterator[str]:
    each = {
        key: (cost - dump.fruitless_calls * idle_call.get(key, 0)) / dump.operations
        for key, cost in dump.costs.items()
        if key[0] != "instructions"
    }
    called = each.pop(CALLED_BY_BTL, 0)
    # It runs by the clock, so its share would tell only how long the pauses are.
    event_loop = each.pop(EVENT_LOOP, 0)
    for (library, function), cost in sorted(each.items(), key=lambda item: -item[1]):
        if cost >= 0.5:
            yield f"profile {dump.measure} {dump.size} {cost:8.1f} {library} {function}"
    stack = sum(each.values()) - event_loop
    if stack <= 0:
        raise SystemExit(f"bench: callgrind counted nothing for {dump.measure}")
    btl = sum(cost for (library, _), cost in each.items() if library.startswith("mca_btl_"))
    if dump.measure == "idle":
        btl += called  # an idle call delivers nothing, so all that the BTL calls is its own doing
    mpi = sum(cost for (library, _), cost in each.items() if not NOT_MPI.match(library))
    if btl:
        yield f"result {dump.measure} {dump.size} {btl:.1f}"
    yield f"result {dump.measure}.mpi {dump.size} {mpi:.1f}"
    yield f"result {dump.measure}.stack {dump.size} {stack:.1f}"


def print_results(paths: list[Path]) -> None:
    idle_call: dict[tuple[str, str], float] = {}
    tries = defaultdict(list)
    for dump in map(read_dump, sorted(paths, key=lambda path: int(path.suffix[1:]))):
        if dump.measure == "baseline":
            idle_call = {key: cost / dump.operations for key, cost in dump.costs.items()}
        else:
            tries[dump.measure, dump.size].append((dump, idle_call))
    for each in tries.values():
        cheapest = min(each, key=lambda pair: sum(pair[0].costs.values()))
        print("\n".join(results(*cheapest)))
