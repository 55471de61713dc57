# shellcheck shell=bash disable=SC2034,SC2154 # the parts of bench/run share their variables
# Where jobs run: the rig (rxe, siw), the model, or a cluster.

# OSU and perftest count iterations where p2p counts time, so a testbed says roughly how many messages
# and bytes make one run. testbed_pause_ms is longer than a round trip. testbed_part_limit is the seconds
# after which one measure at one size counts as hung.
describe_testbed() {
    testbed_targets=(latency rate bandwidth bibandwidth instructions)
    testbed_measures=("${testbed_targets[@]}" put get fetchop swap accumulate lock {put,get,acc}bandwidth
        requests)
    testbed_sweep=(1:4M) testbed_seconds=0.1 testbed_full_rounds=5 testbed_settle=40
    testbed_pause_ms=2 testbed_part_limit=1
    testbed_messages=100000 testbed_bytes=$((1 << 30)) testbed_burst_bytes=$((64 << 20)) testbed_startup_ranks=2
    case $testbed in
    rxe | siw)
        testbed_title="two QEMU guests with Soft-$([ "$testbed" = rxe ] && echo RoCE || echo iWARP)"
        testbed_targets+=(pinned) testbed_measures+=(pinned)
        testbed_sweep=(8 512 32K 1M) testbed_seconds=0.3 testbed_full_rounds=3 testbed_settle=0
        device=${testbed}0:1 server_address=192.0.2.1
        ;;
    model)
        testbed_title="the model device"
        testbed_measures+=(startup idle peers {send,match,collective,put}cost)
        testbed_targets=("${testbed_measures[@]}")
        testbed_seconds=0.03 testbed_bytes=$((256 << 20)) testbed_burst_bytes=$((16 << 20)) testbed_startup_ranks=32
        device=mlx5_0:1 server_address=127.0.0.1
        ;;
    cluster)
        [[ $device == *:* ]] || device+=:1
        mapfile -t hosts < <(awk '{ sub(/[#\r].*/, "") } NF && !seen[$1]++ { print $1 }' "$hostfile")
        [ ${#hosts[@]} -ge 2 ] || die "$hostfile names fewer than two hosts"
        testbed_title="hosts ${hosts[0]} and ${hosts[1]}, $device"
        testbed_measures+=(pinned startup) && testbed_targets=("${testbed_measures[@]}")
        ;;
    esac
    # The kernel's software devices are slow, also between the hosts of a hostfile.
    if [[ $device == rxe* || $device == siw* ]]; then
        testbed_pause_ms=5 testbed_part_limit=10
        testbed_messages=1000 testbed_bytes=$((12 << 20)) testbed_burst_bytes=$((4 << 20))
    fi
}

on_rig() {
    [[ $testbed == rxe || $testbed == siw ]]
}

testbed_up() {
    if on_rig; then
        echo "Booting $testbed_title" >&2
        RIG_DIR=$(mktemp -ud) && export RIG_DIR && booted=yes
        "$top/tests/rig/rig" up --driver "$testbed" --share "$out/logs"
    elif [ "$testbed" = cluster ] && among raw "${contenders[@]}"; then
        # perftest's server is rank 0, which need not be on the first host: mpirun prefers its own.
        port_address=$(testbed_mpirun 60 1 "$bench/lib/port-address" "$device") ||
            die "cannot look at $device through mpirun"
        server_address=${port_address:-$(testbed_mpirun 60 1 hostname)}
    fi
}

testbed_down() {
    if [ -n "${booted:-}" ]; then
        "$top/tests/rig/rig" down
    fi
}

# testbed_mpirun SECONDS RANKS MPIRUN_ARGUMENTS...
testbed_mpirun() {
    local limit=(timeout --foreground -k 10 "$1") ranks=$2 pin=()
    shift 2
    case $testbed in
    rxe | siw)
        "$top/tests/rig/rig" on n1 "${limit[@]}" mpirun -H n1,n2 -np "$ranks" "$@"
        ;;
    model)
        ((ranks > 2)) || pin=(--pin)
        IBMODEL_LIB=$build/tests/model/.libs/libibmodel.so "${limit[@]}" "$top/tests/model/mpirun" \
            --profile "${profile:-connectx}" --fast --allow-leaks "${pin[@]}" -np "$ranks" "$@"
        ;;
    cluster)
        "${limit[@]}" mpirun -H "${hosts[0]},${hosts[1]}" -np "$ranks" "$@"
        ;;
    esac </dev/null
}
