# shellcheck shell=bash disable=SC2034,SC2154 # the parts of bench/run share their variables
# The jobs of a round. Each prints lines "result MEASURE SIZE VALUE", which become samples.

# One-sided measures have a job of their own, so that a peer without them keeps its other figures.
all_jobs=(messages one-sided startup instructions scaling putcost sendcost collectivecost)
declare -A job_measures=(
    [messages]='latency rate bandwidth bibandwidth pinned' [putcost]=putcost
    [one-sided]='put get fetchop swap accumulate lock putbandwidth getbandwidth accbandwidth'
    [startup]=startup [instructions]='instructions requests' [scaling]='idle peers'
    [sendcost]='sendcost matchcost' [collectivecost]=collectivecost
)

declare -A osu_programs=(
    [latency]=osu_latency [rate]=osu_mbw_mr [bandwidth]=osu_bw [bibandwidth]=osu_bibw
    [put]=osu_put_latency [get]=osu_get_latency [fetchop]=osu_fop_latency [swap]=osu_cas_latency
    [accumulate]=osu_acc_latency [lock]=osu_put_latency [putbandwidth]=osu_put_bw [getbandwidth]=osu_get_bw
)

# ib_write_lat times a ping-pong and not a put with its flush, so raw verbs has no figure for put.
takes_part() {
    case $1:$2 in
    osc-rdma:*) [[ $job == one-sided || $job == putcost ]] ;;
    pml-ib:*) [[ $job != one-sided && $job != putcost ]] ;; # windows do not use the PML
    raw:accbandwidth) false ;;
    openib:accbandwidth) false ;; # osc/rdma hangs there, with its own buffer full
    openib:collectivecost) false ;; # it hangs while these ranks connect
    ib:* | openib:* | *:latency | *:rate | *bandwidth | *:get | *:fetchop) true ;;
    raw:*) false ;;
    *:put | *:swap | *:accumulate | *:lock | *:pinned | ucx:*cost) true ;;
    ucx:instructions) ! on_rig ;; # valgrind takes long under emulation
    *) false ;;
    esac
}

# Prints what the current job measures for the current contender.
measures_of_job() {
    local measure
    for measure in ${job_measures[$job]}; do
        if ((round > rounds)) && [[ $contender == tcp || -z $(sizes_of "$measure") ]]; then
            continue
        elif wanted "$measure" && takes_part "$contender" "$measure"; then
            echo "$measure"
        fi
    done
}

# launch RANKS PARTS PROGRAM...: the time limit grows with the number of parts that the job measures.
launch() {
    local ranks=$1 whole_seconds=${seconds%.*} output status=0
    local limit=$((30 + 2 * ranks + $2 * (testbed_part_limit + 5 * 10#0$whole_seconds)))
    shift 2
    echo "+ mpirun -np $ranks $(printf '%q ' "${settings[@]}" "$@")"
    output=$(testbed_mpirun "$limit" "$ranks" "${settings[@]}" "$@" 2>&1) || status=$?
    printf '%s\n' "$output"
    if [ "$status" = 124 ]; then
        echo "bench: no end after $limit s"
    elif [ "$status" = 0 ] && ! grep -Eq -- "$proof" <<<"$output"; then
        echo "bench: no proof of the transport: nothing matches '$proof'"
        status=1
    fi
    return "$status"
}

# How many messages of a size make one run of OSU or perftest. A small --seconds shortens it.
messages_of_size() {
    local count=$((testbed_bytes / $1))
    awk -v count=$((count > testbed_messages ? testbed_messages : count)) -v asked="$seconds" \
        -v usual="$testbed_seconds" 'BEGIN {
            count *= asked < usual ? asked / usual : 1
            print count < 5 ? 5 : int(count)
        }'
}

# with_p2p MEASURE... Counts hardly vary, so ib's are taken in the first round only.
with_p2p() {
    local measure size requests=() options=(-t "$seconds" -b "$testbed_burst_bytes")
    for measure; do
        for size in $(sizes_of "$measure"); do
            requests+=("$measure:$size")
        done
    done
    [[ ${contender#pml-} != ib || $round != 1 ]] || options+=(-c)
    launch 2 ${#requests[@]} "$build/bench/p2p" "${options[@]}" "${requests[@]}"
}

# Each size costs perftest a start, so of a full run's sizes it takes those that have a target.
with_perftest() {
    local measure size requests=()
    for measure; do
        for size in $(sizes_of "$measure"); do
            if [ -z "$ranges" ]; then
                case $measure in
                *bandwidth) ((size >= 1 << 20)) || continue ;;
                *) ((size == 8)) || continue ;;
                esac
            fi
            requests+=("$measure:$size:$(messages_of_size "$size")")
        done
    done
    launch 2 ${#requests[@]} "$bench/lib/perftest-pair" "$server_address" "${requests[@]}" -- \
        "${perftest_options[@]}"
}

osu_program() {
    find -L "$osu" -name "${osu_programs[$1]}" -type f -executable -not -path '*/.libs/*' -print -quit
}

check_osu() {
    local measure
    for measure in "${measures[@]}"; do
        [[ -z ${osu_programs[$measure]:-} || -n $(osu_program "$measure") ]] ||
            die "no ${osu_programs[$measure]} under $osu"
    done
}

osu_range() {
    local measure=$1 range=$2 count options=(-m "$2")
    count=$(messages_of_size "${range#*:}")
    case $measure in
    ???bandwidth) count=$((count / 64 + 1)) options+=(-w create) ;;
    rate | *bandwidth) count=$((count / 64 + 1)) ;;
    put | get | accumulate) options+=(-w create) ;;
    lock) options+=(-w create -s lock) ;;
    fetchop | swap) options=(-w create -T mpi_int) ;;
    esac
    launch 2 23 "$(osu_program "$measure")" "${options[@]}" -i "$count" -x $((count / 10 + 1)) |
        awk -v measure="$measure" '
            { print }
            /^[0-9]+ +[0-9.]+( +[0-9.]+)? *$/ {
                print "result", measure, measure ~ /^(fetchop|swap)$/ ? 8 : $1, $NF
            }'
}

# OSU gives only times, and has no stream of accumulates. The rest still comes from p2p.
with_osu() {
    local measure range rest=()
    for measure; do
        [ -n "${osu_programs[$measure]:-}" ] || { rest+=("$measure") && continue; }
        for range in $(ranges_of "$measure"); do
            osu_range "$measure" "$range" || return
        done
    done
    if [[ ${contender#pml-} == ib && $round == 1 ]]; then
        with_p2p "$@" | sed -E '/^result (pinned|accbandwidth) /!s/^result ([a-z]+ )/timed \1/'
    elif [ ${#rest[@]} != 0 ]; then
        with_p2p "${rest[@]}"
    fi
}

with_callgrind() {
    local each cases=() dumps=$out/logs/$contender-$job.callgrind
    for each in {put,send,match}cost:1 instructions:1 requests:1 idle:2 peers:6 collectivecost:15 peers:60 idle:64; do
        ! among "${each%:*}" "$@" || cases+=("$each")
    done
    launch $((${cases[-1]#*:} + 1)) $((20 * ${#cases[@]})) --mca mpi_yield_when_idle 0 \
        "$bench/lib/under-callgrind" "$dumps" "$build/bench/instructions" "$testbed_pause_ms" \
        "${cases[@]}" || return
    analyse callgrind "$dumps".*
}

job_output() {
    case $job:$contender:${osu:+osu} in
    startup:*) launch "$testbed_startup_ranks" 10 "$build/bench/p2p" startup ;;
    instructions:* | scaling:* | *cost:*) with_callgrind "$@" ;;
    *:raw:*) with_perftest "$@" ;;
    *:osu) with_osu "$@" ;;
    *) with_p2p "$@" ;;
    esac
}

record_failure() {
    echo "$1 ($2): $3" >>"$out/failures.txt"
}

# Instructions are counted once. What fails in both of the first two rounds is not tried again.
job_is_due() {
    [[ $round == 1 || ! $job =~ ^(instructions|scaling|.*cost)$ ]] &&
        ! grep -q "^$contender (build)" "$out/failures.txt" &&
        (($(sort -u "$out/failures.txt" | grep -c "^$contender ($job, round [12])") < 2))
}

# A job that fails gives no samples.
run_job() {
    local round=$1 job=$2 contender=$3 began=$SECONDS due
    local log=$out/logs/$contender-$job-$round.log
    mapfile -t due < <(measures_of_job)
    [ ${#due[@]} != 0 ] && job_is_due || return 0
    printf '%4d s  round %d  %-14s  %-9s  ' "$SECONDS" "$round" "$job" "$contender" >&2
    select_contender "$contender"
    if job_output "${due[@]}" >"$log" 2>&1 && grep -q '^result ' "$log"; then
        awk -v OFS=, -v contender="$contender" -v round="$round" \
            '$1 == "result" { print $2, $3, contender, round, $4 }' "$log" >>"$out/samples.csv"
        echo "$((SECONDS - began)) s" >&2
    else
        record_failure "$contender" "$job, round $round" "$(analyse failure "$log")"
        echo "failed after $((SECONDS - began)) s; see $log" >&2
    fi
}
