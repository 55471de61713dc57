# shellcheck shell=bash
# For cases whose program runs one test per job; scenario.h describes such programs.

# scenario [ARGUMENT...] -- PROGRAM TEST [NAME=NUMBER...]: a job whose test must pass.
# Arguments before the -- are those of mpi_run. PROGRAM is a path below tests/.
scenario() {
    local arguments=()
    while [[ $1 != -- ]]; do
        arguments+=("$1")
        shift
    done
    mpi_run "${arguments[@]}" "$BUILD/tests/$2" "${@:3}"
    expect_output "^PASS $3 "
}

# expect_notices OP VALUE: counts the lines of the component, other than its report.
expect_notices() {
    expect "$(($(count_lines '^btl/ib: ') - $(count_lines '^btl/ib: report: ')))" "$@"
}

# By the model's summary: the most reliable queue pairs that any rank had at one time.
most_queue_pairs() {
    awk -F'[ =]' '/^ibmodel: .* summary: rc_qps=/ {
        for (i = 1; i < NF; i++) value[$i] = $(i + 1)
        if (value["qps_peak"] - value["ud_qps"] > most) most = value["qps_peak"] - value["ud_qps"]
    } END { print most + 0 }' "$OUT" "$ERR"
}

# trixie FUNCTION [ARGUMENT...]: `on trixie`, with the programs of the case's folder built there.
trixie() {
    build_own_folder
    on trixie "$@"
}

trixie_rig() {
    build_own_folder
    on_rig trixie "$@"
}
holds rig trixie_rig

build_own_folder() {
    local folder=${CASE_FILE%/*}
    "$TOP/tests/port/root" trixie "$TOP/tools/build" release "tests/${folder##*/}" >/dev/null
}
