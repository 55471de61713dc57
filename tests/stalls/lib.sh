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

# build_on_trixie FOLDER: adds that folder's programs to the build that `on trixie` uses.
build_on_trixie() {
    "$TOP/tests/port/root" trixie "$TOP/tools/build" release "$1" >/dev/null
}
