# Prints a verdict for each target of the testbed. Needs summary.awk and -v testbed=rxe|siw|model|cluster.
#   holds      the ratio of the medians meets the target
#   level      the target is to be level, the two ranges overlap, and ib is under 10% behind
#   unclear    the same, but ib is further behind
#   MISSED     none of these
#   no figure  the run measured ib, but not what it is compared with

function say(verdict, text) {
    if (!said++) {
        print "\n### Targets\n"
    }
    printf "    %-9s  %s\n", verdict, text
}

function more_is_better(measure) {
    return measure ~ /rate|bandwidth/
}

# The best of the named contenders, or "" if none has a figure.
function best_of(rivals, measure, size,    names, n, i, best, gain) {
    n = split(rivals, names, " ")
    for (i = 1; i <= n; ++i) {
        if (has(measure, size, names[i])) {
            gain = best == "" ? 0 : median[measure, size, names[i]] - median[measure, size, best]
            if (best == "" || (more_is_better(measure) ? gain > 0 : gain < 0)) {
                best = names[i]
            }
        }
    }
    return best
}

function that_ran(rivals, measure, size,    names, n, i, list) {
    n = split(rivals, names, " ")
    for (i = 1; i <= n; ++i) {
        list = list (has(measure, size, names[i]) ? " " names[i] : "")
    }
    return list
}

# `goal` is "level", "below", or the ratio that ib must reach.
function meets(measure, ratio, goal) {
    if (goal == "below") {
        return ratio < 1
    }
    goal = goal == "level" ? 1 : goal
    return more_is_better(measure) ? ratio >= goal : ratio <= goal
}

function wording(measure, goal) {
    if (goal == "level" || goal == "below") {
        return goal
    }
    return (more_is_better(measure) ? "at least " : "at most ") goal
}

function compare(what, measure, size, rivals, goal,    rival, ours, theirs, ratio, verdict) {
    if (!has(measure, size, "ib")) {
        return
    }
    rival = best_of(rivals, measure, size)
    if (rival == "") {
        say("no figure", what ": nothing from " rivals)
        return
    }
    ours = measure SUBSEP size SUBSEP "ib"
    theirs = measure SUBSEP size SUBSEP rival
    ratio = median[ours] / median[theirs]
    verdict = meets(measure, ratio, goal) ? "holds" : "MISSED"
    if (verdict == "MISSED" && goal == "level" &&
        least[ours] <= greatest[theirs] && least[theirs] <= greatest[ours]) {
        verdict = meets(measure, ratio, more_is_better(measure) ? 0.9 : 1.1) ? "level" : "unclear"
    }
    say(verdict, sprintf("%s: %.2f of %s%s (target: %s)", what, ratio, rival,
        rivals ~ / / ? ", the best of" that_ran(rivals, measure, size) : "", wording(measure, goal)))
}

# One line for all sizes: the worst, and every size that misses.
function no_dip(measure, goal,    i, size, rival, ratio, worst, where, misses, compared) {
    for (i = 1; i <= size_count[measure]; ++i) {
        size = sizes[measure, i]
        rival = best_of(peers, measure, size)
        if (rival == "" || !has(measure, size, "ib")) {
            continue
        }
        ratio = median[measure, size, "ib"] / median[measure, size, rival]
        if (!compared++ || !meets(measure, ratio, worst)) {
            worst = ratio
            where = rival " at " bytes(size)
        }
        if (!meets(measure, ratio, goal)) {
            misses = misses (misses == "" ? "; misses " : ", ") bytes(size)
        }
    }
    if (compared > 1) {
        say(misses == "" ? "holds" : "MISSED",
            sprintf("%s at %d sizes: at worst %.2f of %s (target: %s)%s", measure, compared, worst,
                where, wording(measure, goal), misses))
    } else if (!compared && size_count[measure] > 1 && has(measure, size, "ib")) {
        say("no figure", measure " at every size: nothing from " peers)
    }
}

function scales(what, measure,    ratio) {
    if (has(measure, sizes[measure, 1], "ib") && has(measure, 10 * sizes[measure, 1], "ib")) {
        ratio = median[measure, 10 * sizes[measure, 1], "ib"] / median[measure, sizes[measure, 1], "ib"]
        say(ratio <= 1.2 ? "holds" : "MISSED",
            sprintf("ten times the %s: %.2f of the instructions (target: at most 1.2)", what, ratio))
    }
}

function large_messages(measure, what,    i, size) {
    for (i = 1; i <= size_count[measure]; ++i) {
        size = sizes[measure, i]
        if (size >= 1048576) {
            compare(bytes(size) " " what, measure, size, "raw", 0.95)
            compare(bytes(size) " " what, measure, size, peers, "level")
        }
    }
}

function window_targets(rivals,    size) {
    compare("instructions of a put", "putcost.mpi", 8, "ucx", 0.6)
    compare("instructions of a get", "getcost.mpi", 8, "ucx", 0.6)
    compare("8 B put", "put", 8, rivals, "level")
    compare("8 B get", "get", 8, rivals, "level")
    compare("fetch-and-op", "fetchop", 8, rivals, 0.6)
    compare("compare-and-swap", "swap", 8, rivals, 0.6)
    compare("8 B accumulate", "accumulate", 8, rivals, 0.6)
    compare("lock, put and unlock", "lock", 8, rivals, "level")
    compare("1 MiB accumulate", "accbandwidth", 1048576, rivals, 2)
    for (size = 1048576; size <= 4194304; size *= 4) {
        compare(bytes(size) " puts", "putbandwidth", size, "raw", 0.95)
        compare(bytes(size) " gets", "getbandwidth", size, "raw", 0.95)
    }
}

function native_speed_targets() {
    compare("idle progress, 2 peers", "idle", 2, "openib", "below")
    compare("idle progress, 64 peers", "idle", 64, "openib", "below")
    if (testbed == "model") {
        compare("8 B latency", "latency", 8, "openib", 0.9)
        compare("8 B latency", "latency", 8, "ucx", "level")
    }
    compare("8 B message rate", "rate", 8, peers, 1.5)
    no_dip("latency", 1.05)
    no_dip("bandwidth", 0.95)
    window_targets("osc-rdma " peers)
    compare("start-up, 32 ranks", "startup", 32, "openib", "below")
    scales("peers, inside the BTL", "peers")
    scales("peers, whole stack", "peers.stack")
    scales("requests, inside the BTL", "requests")
    scales("requests, whole stack", "requests.stack")
}

function two_host_targets() {
    compare("8 B latency", "latency", 8, peers, "level")
    compare("8 B latency", "latency", 8, "raw", 1.15)
    if (has("pinned", 2, "ib")) {
        say(median["pinned", 2, "ib"] <= 2.5 ? "holds" : "MISSED",
            "pinned after first contact: " digits(median["pinned", 2, "ib"]) " MiB (target: at most 2.5)")
    }
}

END {
    peers = "openib ucx libfabric" # tcp is not a verbs peer
    compare("instructions inside the BTL", "instructions", 8, "openib", 0.5)
    if (testbed == "model" || testbed == "cluster") {
        native_speed_targets()
    } else {
        compare("8 B message rate", "rate", 8, peers, 3)
    }
    if (testbed != "model") {
        two_host_targets()
    }
    large_messages("bandwidth", "bandwidth")
    large_messages("bibandwidth", "bandwidth both ways")
}
