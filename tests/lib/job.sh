# shellcheck shell=bash
# Runs MPI jobs and other commands on the testbed $TESTBED, and keeps their results for expect.sh.

rig=$TOP/tests/rig/rig
sanitizer_runtime=$(sed -n 's/^SANITIZER_RUNTIME = //p' "$BUILD/Makefile")
model_arguments=(--profile "$PROFILE")
export IBMODEL_LIB=$BUILD/tests/model/.libs/libibmodel.so
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export UBSAN_OPTIONS=print_stacktrace=1
declare -A mca_defaults=(
    [opal_mca_base_component_path]=$BUILD/.libs:SYSTEM_DEFAULT
    [pml]=${CHECK_PML:-ob1} [btl]='self,vader,ib' [btl_ib_report]=1
)
# mpirun would sleep between its signals to a job that has failed.
[[ $TESTBED != model ]] || mca_defaults[odls_base_sigkill_timeout]=0

default_mca() {
    if (($# > 1)); then mca_defaults[$1]=$2; else unset "mca_defaults[$1]"; fi
}

# pml_ib FUNCTION [ARGUMENT...]: that case, with pml ib in place of ob1.
pml_ib() {
    default_mca pml ib
    export CHECK_PML=ib
    "$@"
}

model_options() {
    model_arguments+=("$@")
}

on_host() {
    case $TESTBED in
    rxe | siw) touch "$RIG_DIR/changed" && "$rig" on "n$1" "${@:2}" ;;
    model) "$TOP/tests/model/exec" "${model_arguments[@]}" env "IBMODEL_HOST=n$1" "${@:2}" ;;
    *) fail "on_host needs the rig or the model" ;;
    esac
}

start_command() {
    OUT=$(mktemp "$RESULTS/XXXXXX.out") ERR=${OUT%.out}.err
    echo "+ ${*@Q}"
    : >"$ERR"
    "$@" >"$OUT" 2>"$ERR" &
    command_pid=$!
}

finish_command() {
    STATUS=0
    wait "$command_pid" || STATUS=$?
    command_pid=
    # mpirun warns of a harmless race with its own child, in words that cases take for a failure.
    sed -i '/ plm:[rs]sh: Warning: setpgid(/d' "$ERR"
    cat "$OUT" "$ERR"
    echo "+ exit status $STATUS"
}

try() {
    start_command "$@"
    finish_command
}

# Sets the array "launch" to the testbed's mpirun, from mpi_start's variables.
choose_launcher() {
    local per_host=$(((ranks + hosts - 1) / hosts)) name
    launch=(env)
    for name in "${!mca_defaults[@]}"; do
        launch+=("OMPI_MCA_$name=${mca_defaults[$name]}")
    done
    # Open MPI leaks and is not instrumented, so what it does through intercepted calls is ignored.
    [[ -z $sanitizer_runtime ]] ||
        launch+=(ASAN_OPTIONS=detect_leaks=0
            "TSAN_OPTIONS=ignore_noninstrumented_modules=1 suppressions='$TOP/tests/lib/tsan.supp'")
    launch+=(timeout --foreground --kill-after=10 "$job_limit")

    case $TESTBED in
    model)
        launch+=("$TOP/tests/model/mpirun" --hosts "$hosts" "${model_arguments[@]}"
            ${memlock:+--memlock "$memlock"} ${sanitizer_runtime:+--preload "$sanitizer_runtime"})
        ;;
    rxe | siw)
        launch=("$rig" on ${user:+--user} ${memlock:+--memlock "$memlock"} n1 "${launch[@]}"
            mpirun -H "n1:$per_host,n2:$per_host" --bind-to none)
        ((per_host == 1)) || launch+=(--mca mpi_yield_when_idle 1)
        ;;
    site) launch+=(mpirun --hostfile "$HOSTFILE" --map-by "ppr:$per_host:node" --oversubscribe) ;;
    # Jobs that start and end together would race for one session folder.
    host) launch+=(env "TMPDIR=$RESULTS" mpirun --oversubscribe) ;;
    esac
    launch+=(-np "$ranks")
}

mpi_start() {
    local ranks=2 hosts=2 user='' memlock='' launch
    case $TESTBED in model | host) job_limit=120 ;; *) job_limit=300 ;; esac
    while :; do
        case $1 in
        -n) ranks=$2 && shift ;;
        -t) job_limit=$2 && shift ;;
        --hosts) hosts=$2 && shift ;;
        --memlock) memlock=$2 user=yes && shift ;;
        --user) user=yes ;;
        *) break ;;
        esac
        shift
    done
    # shellcheck disable=SC2034 # expect.sh reads it
    RANKS=$ranks
    choose_launcher
    job_start=$SECONDS
    start_command "${launch[@]}" "$@"
}

# A rank may be stuck in a software driver, which only the guest's kernel can tell.
show_kernel_logs() {
    local node
    [[ $TESTBED == rxe || $TESTBED == siw ]] || return 0
    for node in n1 n2; do
        timeout 30 "$rig" on "$node" sh -c 'hostname && dmesg | grep -v " ? " | tail -n 60' || true
    done
}

mpi_wait() {
    finish_command
    if ((STATUS == 124 || (STATUS == 137 && SECONDS - job_start >= job_limit))); then
        show_kernel_logs
        fail "the job did not end within $job_limit s"
    fi
    expect_no_output 'ERROR: [A-Za-z]+Sanitizer|WARNING: ThreadSanitizer|: runtime error: '
    expect_no_output '^ibmodel: .*broken rule'
}

mpi_try() {
    mpi_start "$@"
    mpi_wait
}

mpi_run() {
    mpi_try "$@"
    expect_status 0
    expect_carried
}

wait_for_output() {
    local deadline=$((SECONDS + ${2:-$job_limit}))
    until grep -Eaq -e "$1" "$OUT" "$ERR"; do
        if ! kill -0 "$command_pid" 2>/dev/null; then
            expect_output "$1"
        fi
        ((SECONDS < deadline)) || fail "no line matched '$1' in time"
        sleep 0.1
    done
}

# A case that fails between mpi_start and mpi_wait leaves its job running.
stop_command() {
    [[ -n ${command_pid:-} ]] || return 0
    kill "$command_pid" 2>/dev/null || true
    finish_command
}
