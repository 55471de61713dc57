# shellcheck shell=bash disable=SC2034,SC2154 # the parts of bench/run share their variables
# Where jobs run: the rig (rxe, siw), the model, or a cluster.

# OSU and perftest count iterations where p2p counts time, so a bed says roughly how many messages
# and bytes make one run. bed_pause_ms is longer than a round trip. bed_part_limit is the seconds
# after which one measure at one size counts as hung.
describe_bed() {
    bed_targets=(latency rate bandwidth bibandwidth instructions)
    bed_measures=("${bed_targets[@]}" put get fetchop requests)
    bed_sweep=(1:4M) bed_seconds=0.1 bed_full_rounds=5 bed_pause_ms=2 bed_part_limit=1
    bed_messages=100000 bed_bytes=$((1 << 30)) bed_burst_bytes=$((64 << 20)) bed_startup_ranks=2
    case $bed in
    rxe | siw)
        bed_title="two QEMU guests with Soft-$([ "$bed" = rxe ] && echo RoCE || echo iWARP)"
        bed_targets+=(pinned) bed_measures+=(pinned)
        bed_sweep=(8 512 32K 1M) bed_seconds=0.3 bed_full_rounds=3 bed_pause_ms=5 bed_part_limit=10
        bed_messages=1000 bed_bytes=$((12 << 20)) bed_burst_bytes=$((4 << 20))
        device=${bed}0:1 server_address=192.0.2.1
        ;;
    model)
        bed_title="the model device"
        bed_measures+=(startup idle peers) && bed_targets=("${bed_measures[@]}")
        bed_seconds=0.03 bed_bytes=$((256 << 20)) bed_burst_bytes=$((16 << 20)) bed_startup_ranks=32
        device=mlx5_0:1 server_address=127.0.0.1
        ;;
    cluster)
        [[ $device == *:* ]] || device+=:1
        mapfile -t hosts < <(awk '{ sub(/[#\r].*/, "") } NF && !seen[$1]++ { print $1 }' "$hostfile")
        [ ${#hosts[@]} -ge 2 ] || die "$hostfile names fewer than two hosts"
        bed_title="hosts ${hosts[0]} and ${hosts[1]}, $device"
        bed_measures+=(pinned startup) && bed_targets=("${bed_measures[@]}")
        ;;
    esac
}

on_rig() {
    [[ $bed == rxe || $bed == siw ]]
}

bed_up() {
    if on_rig; then
        echo "Booting $bed_title" >&2
        RIG_DIR=$(mktemp -ud) && export RIG_DIR && booted=yes
        "$top/tests/rig/rig" up --driver "$bed" --share "$out/logs"
    elif [ "$bed" = cluster ] && among raw "${contenders[@]}"; then
        # perftest's server is rank 0, which need not be on the first host: mpirun prefers its own.
        port_address=$(bed_mpirun 60 1 "$bench/lib/port-address" "$device") ||
            die "cannot look at $device through mpirun"
        server_address=${port_address:-$(bed_mpirun 60 1 hostname)}
    fi
}

bed_down() {
    if [ -n "${booted:-}" ]; then
        "$top/tests/rig/rig" down
    fi
}

# bed_mpirun SECONDS RANKS MPIRUN_ARGUMENTS...
bed_mpirun() {
    local limit=(timeout --foreground -k 10 "$1") ranks=$2 pin=()
    shift 2
    case $bed in
    rxe | siw)
        "$top/tests/rig/rig" on n1 "${limit[@]}" mpirun -H n1,n2 -np "$ranks" "$@"
        ;;
    model)
        ((ranks > 2)) || pin=(--pin)
        IBMODEL_LIB=$build/tests/model/.libs/libibmodel.so "${limit[@]}" "$top/tests/model/mpirun" \
            --fast --allow-leaks "${pin[@]}" -np "$ranks" "$@"
        ;;
    cluster)
        "${limit[@]}" mpirun -H "${hosts[0]},${hosts[1]}" -np "$ranks" "$@"
        ;;
    esac </dev/null
}
