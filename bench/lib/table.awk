# Prints one Markdown table per measure. Needs summary.awk and -v contenders="NAME...".

function lost_rounds(measure, size, contender,    have) {
    have = rounds[measure, size, contender]
    return has(measure, size, "ib") && have < rounds[measure, size, "ib"] ? " (of " have ")" : ""
}

function cell(measure, size, contender,    key, spread) {
    key = measure SUBSEP size SUBSEP contender
    if (!(key in median)) {
        return "-"
    }
    if (rounds[key] < 2 || !median[key]) {
        return digits(median[key]) lost_rounds(measure, size, contender)
    }
    spread = (greatest[key] - least[key]) / 2 / median[key]
    return sprintf("%s +-%.0f%%", digits(median[key]), 100 * spread) lost_rounds(measure, size, contender)
}

function add_column(heading, measure, contender) {
    if ((measure, contender) in entered) {
        grid[0, ++columns] = heading
        column_measure[columns] = measure
        column_contender[columns] = contender
    }
}

function print_grid(rows,    r, c, width, rule) {
    for (c = 0; c <= columns; ++c) {
        for (r = 0; r <= rows; ++r) {
            width[c] = length(grid[r, c]) > width[c] ? length(grid[r, c]) : width[c]
        }
        rule = rule sprintf("|%" (width[c] + 1) "s:", "")
    }
    gsub(/ /, "-", rule)
    for (r = 0; r <= rows; ++r) {
        for (c = 0; c <= columns; ++c) {
            printf "| %" width[c] "s ", grid[r, c]
        }
        print r ? "|" : "|\n" rule "|"
    }
}

function table(measure, row_heading, title,    names, n, r, c, size) {
    if (!size_count[measure]) {
        return
    }
    columns = 0
    grid[0, 0] = row_heading
    n = split(contenders, names, " ")
    for (c = 1; c <= n; ++c) {
        add_column(names[c], measure, names[c])
    }
    add_column("ib: WRs", measure ".work_requests", "ib")
    add_column("CQEs", measure ".completions", "ib")
    add_column("copied", measure ".copied_bytes", "ib")
    for (r = 1; r <= size_count[measure]; ++r) {
        size = sizes[measure, r]
        grid[r, 0] = row_heading == "size" ? bytes(size) : size
        for (c = 1; c <= columns; ++c) {
            grid[r, c] = cell(column_measure[c], size, column_contender[c])
        }
    }
    printf "\n### %s\n\n", title
    print_grid(size_count[measure])
}

END {
    table("latency", "size", "Latency (us, one way)")
    table("rate", "size", "Message rate (messages/s)")
    table("bandwidth", "size", "Bandwidth (MB/s)")
    table("bibandwidth", "size", "Bandwidth both ways (MB/s)")
    table("put", "size", "Put and flush (us)")
    table("get", "size", "Get and flush (us)")
    table("fetchop", "size", "Fetch-and-op and flush (us)")
    table("swap", "size", "Compare-and-swap and flush (us)")
    table("accumulate", "size", "Accumulate and flush (us)")
    table("lock", "size", "Lock, put and unlock (us)")
    table("putbandwidth", "size", "Bandwidth of puts (MB/s)")
    table("getbandwidth", "size", "Bandwidth of gets (MB/s)")
    table("accbandwidth", "size", "Bandwidth of accumulates of doubles (MB/s)")
    table("putcost.mpi", "size", "Instructions for a put and a flush, without the device and libc")
    table("getcost.mpi", "size", "Instructions for a get and a flush, without the device and libc")
    table("pinned", "ranks", "Pinned per rank after first contact (MiB)")
    table("startup", "ranks", "MPI_Init and a first all-to-all (s)")
    table("instructions", "size", "Instructions for a send and a receive, inside the BTL")
    table("instructions.stack", "size", "Instructions for a send and a receive, whole stack")
    table("idle", "peers", "Instructions of an idle progress call, the BTL and what it calls")
    table("peers", "peers", "Instructions per exchange by number of peers, inside the BTL")
    table("peers.stack", "peers", "Instructions per exchange by number of peers, whole stack")
    table("requests", "in flight", "Instructions per exchange by requests, inside the BTL")
    table("requests.stack", "in flight", "Instructions per exchange by requests, whole stack")
}
