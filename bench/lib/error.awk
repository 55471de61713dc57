# Picks from a failed job's log the line that says why: the first complaint, else the last line.

/^(\+ |result |timed |profile |-*$)|btl\/ib: report: |UCX +INFO|mca: bml: |ORTE_ERROR_LOG|Valgrind|hwloc-gather/ { next }

{ last = $0 }

why == "" && (/^(bench|p2p|instructions|ibmodel|btl\/ib): / ||
    tolower($0) ~ /error|fail|unable|could ?n.t|could not|cannot|not support|no (such|compon)|signal/) {
    why = $0
}

END {
    why = why != "" ? why : last != "" ? last : "it printed nothing"
    sub(/^ *(\[[^]]*\] *)*/, "", why)
    print substr(why, 1, 200)
}
