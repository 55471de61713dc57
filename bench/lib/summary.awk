# Loads summary.csv for table.awk and verdicts.awk.

function digits(value) {
    return sprintf(value >= 100 ? "%.0f" : value >= 10 ? "%.1f" : value >= 1 ? "%.2f" : "%.3f", value)
}

function bytes(size) {
    if (size >= 1048576 && size % 1048576 == 0) {
        return size / 1048576 " MiB"
    }
    return size >= 1024 && size % 1024 == 0 ? size / 1024 " KiB" : size " B"
}

function has(measure, size, contender) {
    return (measure, size, contender) in median
}

# Keeps sizes[measure, 1..size_count[measure]] in rising order.
function add_size(measure, size,    i) {
    for (i = ++size_count[measure]; i > 1 && sizes[measure, i - 1] > size; --i) {
        sizes[measure, i] = sizes[measure, i - 1]
    }
    sizes[measure, i] = size
}

BEGIN { FS = "," }

NR > 1 {
    if (!(($1, $2) in seen)) {
        seen[$1, $2]
        add_size($1, $2 + 0)
    }
    entered[$1, $3]
    median[$1, $2, $3] = $4 + 0
    least[$1, $2, $3] = $5 + 0
    greatest[$1, $2, $3] = $6 + 0
    rounds[$1, $2, $3] = $7 + 0
}
