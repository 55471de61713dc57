# Turns the callgrind dumps of bench/instructions, in order, into result lines and a profile.
# A key of `cost` is an object and a function, or names a sum over calls.

function print_dump(    key, each, part, btl, stack, mpi, sorter) {
    if (measure == "baseline") {
        split("", idle_call)
        for (key in cost) {
            idle_call[key] = cost[key] / operations
        }
        return
    }
    sorter = "sort -k4,4nr"
    for (key in cost) {
        each = (cost[key] - fruitless_calls * idle_call[key]) / operations
        split(key, part, SUBSEP)
        if (key == CALLED) {
            # An idle call delivers nothing, so all that the BTL calls is its own doing.
            btl += measure == "idle" ? each : 0
        } else if (key == EVENT_LOOP) {
            # It runs by the clock, so its share would tell only how long the pauses are.
            stack -= each
        } else if (part[1] != "instructions") {
            stack += each
            mpi += part[1] ~ /^(libibmodel|libibverbs|libc\.|libevent|ld-|\?)/ ? 0 : each
            btl += part[1] ~ /^mca_btl_/ ? each : 0
            if (each >= 0.5) {
                printf "profile %s %d %8.1f %s %s\n", measure, size, each, part[1], part[2] | sorter
            }
        }
    }
    fflush()
    close(sorter)
    if (stack <= 0) {
        print "bench: callgrind counted nothing for " measure
        failed = 1
    }
    if (btl) {
        printf "result %s %d %.1f\n", measure, size, btl
    }
    printf "result %s.mpi %d %.1f\n", measure, size, mpi
    printf "result %s.stack %d %.1f\n", measure, size, stack
}

function file_name(path) {
    sub(/^c?ob=(.*\/)?/, "", path)
    return path
}

BEGIN { CALLED = "called by the BTL"; EVENT_LOOP = "event loop" }

/^desc: Trigger: Client Request: / {
    measure = $5; size = $6; operations = $7; fruitless_calls = $8
    split("", cost)
}
/^ob=/ { object = file_name($0) }
/^fn=/ { function_name = substr($0, 4) }
/^cob=/ { callee = file_name($0) }
/^calls=/ { is_call = 1 }

# The cost line after "calls=" is what that call cost in all; any other is the function's own.
/^[0-9]/ {
    if (!is_call) {
        cost[object, function_name] += $2
    } else if (object ~ /^mca_btl_/ && callee != "" && callee != object) {
        cost[CALLED] += $2
    } else if (object ~ /^libopen-pal/ && callee ~ /^libevent/) {
        cost[EVENT_LOOP] += $2
    }
    is_call = 0
    callee = ""
}

/^totals: / { print_dump() }

END { exit failed }
