"""One Markdown table for each measure."""

import statistics

from samples import Samples

WITHOUT = "without the device and libc"
TABLES = [
    ("latency", "size", "Latency (us, one way)"),
    ("rate", "size", "Message rate (messages/s)"),
    ("bandwidth", "size", "Bandwidth (MB/s)"),
    ("bibandwidth", "size", "Bandwidth both ways (MB/s)"),
    ("put", "size", "Put and flush (us)"),
    ("get", "size", "Get and flush (us)"),
    ("fetchop", "size", "Fetch-and-op and flush (us)"),
    ("swap", "size", "Compare-and-swap and flush (us)"),
    ("accumulate", "size", "Accumulate and flush (us)"),
    ("lock", "size", "Lock, put and unlock (us)"),
    ("putbandwidth", "size", "Bandwidth of puts (MB/s)"),
    ("getbandwidth", "size", "Bandwidth of gets (MB/s)"),
    ("accbandwidth", "size", "Bandwidth of accumulates of doubles (MB/s)"),
    ("sendcost.mpi", "size", f"Instructions for MPI_Send and MPI_Recv, {WITHOUT}"),
    ("isendcost.mpi", "size", f"Instructions for an MPI_Isend in a burst of 64, {WITHOUT}"),
    ("irecvcost.mpi", "size", f"Instructions for an MPI_Irecv in a burst of 64, {WITHOUT}"),
    ("postedcost.mpi", "posted", f"Instructions per exchange beside other receives, {WITHOUT}"),
    ("unexpectedcost.mpi", "waiting", f"Instructions per exchange beside messages, {WITHOUT}"),
    ("barriercost.mpi", "ranks", f"Instructions for a barrier, {WITHOUT}"),
    ("allreducecost.mpi", "ranks", f"Instructions for an allreduce of 8 B, {WITHOUT}"),
    ("alltoallcost.mpi", "ranks", f"Instructions for an all-to-all of 8 B, {WITHOUT}"),
    ("putcost.mpi", "size", f"Instructions for a put and a flush, {WITHOUT}"),
    ("getcost.mpi", "size", f"Instructions for a get and a flush, {WITHOUT}"),
    ("pinned", "ranks", "Pinned per rank after first contact (MiB)"),
    ("startup", "ranks", "MPI_Init and a first all-to-all (s)"),
    ("instructions", "size", "Instructions for a send and a receive, inside the BTL"),
    ("instructions.stack", "size", "Instructions for a send and a receive, whole stack"),
    ("idle", "peers", "Instructions of an idle progress call, the BTL and what it calls"),
    ("peers", "peers", "Instructions per exchange by number of peers, inside the BTL"),
    ("peers.stack", "peers", "Instructions per exchange by number of peers, whole stack"),
    ("requests", "in flight", "Instructions per exchange by requests, inside the BTL"),
    ("requests.stack", "in flight", "Instructions per exchange by requests, whole stack"),
]
COUNTERS = {"work_requests": "WRs", "completions": "CQEs", "copied_bytes": "copied"}


def digits(value: float) -> str:
    places = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3
    return f"{value:.{places}f}"


def in_bytes(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def cell(values: list[float], most_rounds: int) -> str:
    if not values:
        return "-"
    median = statistics.median(values)
    text = digits(median)
    if len(values) > 1 and median:
        text += f" +-{50 * (max(values) - min(values)) / median:.0f}%"
    return text + (f" (of {len(values)})" if len(values) < most_rounds else "")


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["|" + "".join(f" {text:>{n}} |" for text, n in zip(row, widths)) for row in rows]
    lines.insert(1, "|" + "".join("-" * (n + 1) + ":|" for n in widths))
    return "\n".join(lines)


def table(samples: Samples, measure: str, heading: str, contenders: list[str]) -> str:
    sizes = samples.sizes(measure)
    columns = [(name, measure, name) for name in contenders]
    columns += [
        (f"{name}: {label}", f"{measure}.{counter}", name)
        for name in contenders
        for counter, label in COUNTERS.items()
    ]
    columns = [c for c in columns if any(samples.values(c[1], size, c[2]) for size in sizes)]
    rows = [[heading] + [title for title, _, _ in columns]]
    for size in sizes:
        row = [in_bytes(size) if heading == "size" else str(size)]
        for _, name, contender in columns:
            most_rounds = max(len(samples.values(name, size, other)) for other in contenders)
            row.append(cell(samples.values(name, size, contender), most_rounds))
        rows.append(row)
    return markdown(rows)


def print_tables(samples: Samples, contenders: list[str]) -> None:
    for measure, heading, title in TABLES:
        if samples.sizes(measure):
            print(f"\n### {title}\n\n{table(samples, measure, heading, contenders)}")
