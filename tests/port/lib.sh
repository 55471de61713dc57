# shellcheck shell=bash
# For cases that run in another Debian system; tests/port/root lists them.

# on SYSTEM FUNCTION [ARGUMENT...]: runs a function of the case's file there, with that $BUILD.
on() {
    local build options=()
    [[ $1 != i386 ]] || options=(CFLAGS='-m32 -g -O2')
    build=$("$TOP/tests/port/root" "$1" env "${options[@]}" "$TOP/tools/build" release \
        tests/model tests/mpi)
    "$TOP/tests/port/root" "$1" env "BUILD=$build" "$TOP/tests/lib/run-case" "$CASE_FILE" "${@:2}"
}

# copy_sources FOLDER
copy_sources() {
    mkdir -p "$1"
    (cd "$TOP" && tools/list-sources | tar -cf - -T -) | tar -xf - -C "$1"
}

ompi_path() {
    ompi_info --path "$1" --parsable | cut -d: -f3-
}

# Later jobs get no setting but the one that makes ib report what it carried.
use_plain_mpirun() {
    default_mca opal_mca_base_component_path
    default_mca pml
    default_mca btl
}

short_job() {
    mpi_run "$@" "$BUILD/tests/mpi/mpi_suite" --quick p2p
    expect_report get_bytes -gt 1000000
}

# greet NAME [MPIRUN_ARGUMENT...]: runs ./greet over the example BTL, or a copy, and no other.
greet() {
    mpi_try -n 3 --hosts 1 --mca btl "self,$1" --mca btl_base_verbose 10 \
        --mca mpi_yield_when_idle 1 "${@:2}" ./greet
    expect_status 0
    expect_lines 3 '^hello from rank [012]: 0 wrong values$'
    # Each rank sends 16 MiB, in pieces of 16 KiB.
    expect_lines 3 "btl/$1: sent 1[0-9]{3} messages"
}
