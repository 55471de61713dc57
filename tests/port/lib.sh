# shellcheck shell=bash
# For cases that run in another Debian system; tests/port/root lists them.
# shellcheck source=tests/mpi/suite.sh
source "$TOP/tests/mpi/suite.sh"

# build_for SYSTEM: prints the build folder.
build_for() {
    local settings=()
    [[ $1 != i386 ]] || settings=(CFLAGS='-m32 -g -O2')
    "$TOP/tests/port/root" "$1" env "${settings[@]}" "$TOP/tools/build" release tests/model tests/mpi
}

# inside SYSTEM FUNCTION [ARGUMENT...]: runs a function of the case's file there.
inside() {
    "$TOP/tests/port/root" "$1" "$TOP/tests/lib/run-case" "$CASE_FILE" "${@:2}"
}

# on SYSTEM FUNCTION [ARGUMENT...]: the same, with a $BUILD made there.
on() {
    local build
    build=$(build_for "$1")
    BUILD=$build inside "$@"
}

# Later jobs get no setting but the one that makes ib report what it carried.
use_plain_mpirun() {
    default_mca opal_mca_base_component_path
    default_mca pml
    # Debian's 6.0 prefers libfabric's PML to any BTL.
    [[ $(ompi_info --version) != *v6.* ]] || default_mca pml ob1
    default_mca btl
    model_options --allow-leaks # libfabric then opens the devices too, and leaves them open
}

short_job() {
    suite_job -- --quick p2p.send_limits p2p.rdma_limits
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

apt_get() {
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o APT::Sandbox::User=root "$@"
}

# build_rpm [RPMBUILD_ARGUMENT...]: into ./rpm. Debian's packages are not in rpm's database, hence --nodeps.
build_rpm() {
    apt_get update
    apt_get install -y --no-install-recommends rpm g++
    copy_sources source
    (cd source && ./autogen.sh && ./configure && make dist)
    rpmbuild -tb --nodeps --define "_topdir $WORK/rpm" "$@" source/btl_ib-*.tar.gz
}

# on_rig SYSTEM FUNCTION: runs a function here, with guests that boot that system.
on_rig() {
    local root
    root=$("$TOP/tests/port/root" "$1")
    BUILD=$(build_for "$1")
    use_components "$BUILD/.libs"
    export RIG_DIR=$WORK/rig
    "$TOP/tests/rig/rig" up --root "$root" --share "$BUILD" --memory 6144
    TESTBED=rxe WORK=$RIG_DIR/share
    cd "$WORK" || return
    "${@:2}"
    "$TOP/tests/rig/rig" down
}
holds rig on_rig
