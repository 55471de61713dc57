# shellcheck shell=bash disable=SC2034,SC2154 # the parts of tests/run-cases share their variables
# Decides which cases run together, starts them, and boots the rig for those that need it.

rig=$TOP/tests/rig/rig
rig_driver='' booting_for='' started=0 waiting=()
# By the name of a running case.
declare -A pid_of=() start_of=() folder_of=()

# The rig's cases are the longest chain, so they go first, one driver after the other. Cases that
# run alone go last, when there is nothing to hold up. Within each group, slow cases go first.
# The qualification keeps its order, so that the doctor speaks before a job fails.
in_starting_order() {
    local name group guess
    for name; do
        group=2 guess=5
        ! case_holds "$name" rig || group=1${testbed_of[$name]}
        ! case_holds "$name" machine || group=3$group
        [[ ${tier_of[$name]} == quick ]] || guess=100
        guess=${last_seconds[$name]:-$guess}
        [[ $name != qualify/*@site ]] || group=0 guess=0
        echo "$group $guess $name"
    done | LC_ALL=C sort -s -k1,1 -k2,2nr | cut -d ' ' -f 3
}

# Sets "needed". Each of the rig's two guests keeps a core busy.
count_slots() {
    needed=1
    ! case_holds "$1" rig || needed=2
    ! case_holds "$1" machine || needed=$slots
}

can_start() {
    local needed used=0 other resource
    ((${#pid_of[@]})) || return 0
    for other in "${!pid_of[@]}"; do
        for resource in ${resources_of[$1]}; do
            ! case_holds "$other" "$resource" || return 1
        done
        count_slots "$other" && used=$((used + needed))
    done
    count_slots "$1" && ((used + needed <= slots))
}

uses_shared_rig() {
    [[ ${testbed_of[$1]} == rxe || ${testbed_of[$1]} == siw ]]
}

stop_rig() {
    [[ -z $rig_driver ]] || "$rig" down
    rig_driver=''
}

stop_rig_if_unneeded() {
    local name
    [[ -n $rig_driver ]] || return 0
    for name in "${!pid_of[@]}" "${waiting[@]}"; do
        [[ ${testbed_of[$name]} != "$rig_driver" ]] || return 0
    done
    stop_rig
}

# The guests live as long as the parent of "rig up", which therefore has to be this shell.
boot_rig() {
    stop_rig
    rig_driver=${testbed_of[$1]} booting_for=$1
    "$rig" up --driver "$rig_driver" --memory 6144 --reach "$TOP" --reach "$root/${flavour_of[$1]}" \
        >>"$(log_of "$1")" 2>&1 </dev/null &
    pid_of[$1]=$!
}

# In a session of its own, a case gets a fair share of the cores, and no signal from the terminal.
launch_case() {
    local testbed=${testbed_of[$1]} profile='' folder=${folder_of[$1]} work call
    case $testbed in
    rxe | siw) work=$RIG_DIR/share/work ;;
    site) work=$root/site/work ;;
    *) work=$folder/work ;;
    esac
    [[ $testbed != model:* ]] || profile=${testbed#model:} testbed=model
    read -ra call <<<"${call_of[$1]}"
    TESTBED=$testbed PROFILE=$profile BUILD=$root/${flavour_of[$1]} WORK=$work RESULTS=$folder/results \
        setsid "$TOP/tests/runner/supervise" "${file_of[$1]}" "${call[@]}" \
        >>"$(log_of "$1")" 2>&1 </dev/null &
    pid_of[$1]=$!
    [[ -z $verbose ]] || follow_log "$1" "$!"
}

start_case() {
    start_of[$1]=$SECONDS folder_of[$1]=$scratch/$((++started))
    : >"$(log_of "$1")"
    if uses_shared_rig "$1"; then
        [[ $rig_driver == "${testbed_of[$1]}" && -d $RIG_DIR ]] || { boot_rig "$1"; return; }
    elif case_holds "$1" rig || case_holds "$1" machine; then
        stop_rig
    fi
    launch_case "$1"
}

start_what_can_start() {
    local i
    for i in "${!waiting[@]}"; do
        ((${#pid_of[@]} < slots)) || break
        can_start "${waiting[i]}" || continue
        start_case "${waiting[i]}"
        unset 'waiting[i]'
    done
}

# Called when the case's process, or the one that booted the rig for it, has ended.
collect_case() {
    local name=$1 status=0 result=failed reason='' seconds=$((SECONDS - ${start_of[$1]}))
    local reason_file=${folder_of[$1]}/results/skipped
    wait "${pid_of[$name]}" || status=$?
    if [[ $booting_for == "$name" ]]; then
        booting_for=''
        ((status != 0)) || { launch_case "$name"; return; }
    fi
    unset 'pid_of[$name]'
    if ((status == 0)); then
        result=passed
    elif ((status == 77)) && [[ -f $reason_file ]]; then
        result=skipped reason=$(<"$reason_file")
    elif uses_shared_rig "$name"; then
        stop_rig # a failed case may have left anything in the guests
    fi
    remember "$name" "$result" "$seconds"
    add_result "$name" "$result" "$seconds" "$reason"
    rm -rf "${folder_of[$name]}"
}

collect_next_case() {
    local name
    while :; do
        for name in "${!pid_of[@]}"; do
            kill -0 "${pid_of[$name]}" 2>/dev/null || { collect_case "$name"; return; }
        done
        sleep 0.1
    done
}

stop_everything() {
    trap '' INT TERM HUP
    kill "${pid_of[@]}" 2>/dev/null || true
    wait
    stop_rig
    rm -rf "$scratch"
}

# run_cases NAME...
run_cases() {
    scratch=$(mktemp -d)
    export TOP HOSTFILE RIG_DIR=$scratch/rig
    trap stop_everything EXIT
    trap 'exit 130' INT TERM HUP
    mapfile -t waiting < <(in_starting_order "$@")
    while ((${#waiting[@]} + ${#pid_of[@]})); do
        start_what_can_start
        collect_next_case
        stop_rig_if_unneeded
    done
}
