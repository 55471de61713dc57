# shellcheck shell=bash
# What the cases of this folder share.

exchange=$BUILD/tests/fabric/exchange
MIB=1048576

# traffic [OPTIONS] [MPIRUN_ARGS]: small and large messages between all ranks, with ib's reasons.
traffic() {
    mpi_run "$@" --mca btl_base_verbose 10 "$exchange" send:100 strided:40000 send:$MIB
}

# The same where tcp may, or must, carry the job.
traffic_or_tcp() {
    mpi_try "$@" --mca btl self,vader,tcp,ib "$exchange" send:100 send:$MIB
    expect_status 0
}

# hosts_with 'OPERATION...' SETTINGS...: a job of one rank on each of as many hosts as there are
# SETTINGS, each a list of NAME=VALUE with | between. A NAME in lower case is an MCA parameter.
hosts_with() {
    local operations settings setting programs=()
    read -ra operations <<<"$1"
    for settings in "${@:2}"; do
        ((${#programs[@]} == 0)) || programs+=(: -np 1)
        programs+=(env)
        IFS='|' read -ra settings <<<"$settings"
        for setting in "${settings[@]}"; do
            [[ $setting == [[:upper:]]* ]] || setting=OMPI_MCA_$setting
            programs+=("$setting")
        done
        programs+=("$exchange" "${operations[@]}")
    done
    mpi_try -n 1 --hosts $(($# - 1)) "${programs[@]}"
    expect_status 0
}

# Later jobs load the copy of the component that obeys ODDITY.
use_oddities() {
    use_components "$BUILD/tests/fabric/.libs"
}

# expect_notice HOST REGEX: the host has one message, and this is it.
expect_notice() {
    expect_lines 1 "^btl/ib: host n$1: "
    expect_output "^btl/ib: host n$1: $2"
}

expect_no_notice() {
    expect_no_output "^btl/ib: host ${1:+n$1[: ]}"
}

# expect_ports RANK PORT...: these ports carried the rank's traffic, and no other.
expect_ports() {
    local used
    used=$(sed -En "s/.*btl\/ib: report: host [^ ]+ rank $1 port ([^ ]+) .*/\1/p" "$ERR" | sort | xargs)
    expect "$used" = "${*:2}"
}

# expect_connections REGEX: with the model's --trace, there are queue pairs and all of them match.
expect_connections() {
    expect_output 'trace: connect_qp '
    expect_lines "$(count_lines 'trace: connect_qp ')" "trace: connect_qp .*$1"
}

# expect_share COUNTER PORT PERCENT: the port carried so much of the counter's bytes, within 2.
expect_share() {
    local part whole
    part=$(report "$1" port "$2") whole=$(report "$1")
    expect $((100 * part / whole)) -ge $(($3 - 2)) -a $((100 * part / whole)) -le $(($3 + 2))
}
