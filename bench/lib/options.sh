# shellcheck shell=bash disable=SC2034,SC2154 # the parts of bench/run share their variables
# The command line of bench/run.

all_contenders=(pml-ib ib osc-rdma openib ucx libfabric tcp raw)
all_measures=(latency rate bandwidth bibandwidth put get fetchop swap accumulate lock putbandwidth
    getbandwidth accbandwidth pinned startup instructions idle peers requests {send,match,collective,put}cost)

die() {
    echo "bench/run: $*" >&2
    exit 1
}

among() {
    local word
    for word in "${@:2}"; do
        [ "$word" != "$1" ] || return 0
    done
    return 1
}

# True if any of the named measures was asked for.
wanted() {
    local measure
    for measure; do
        ! among "$measure" "${measures[@]}" || return 0
    done
    return 1
}

# read_list ARRAY TEXT [CHOICE...]: splits TEXT at commas and spaces, and drops repeats.
read_list() {
    local -n list=$1
    local word words
    IFS=', ' read -ra words <<<"${2,,}"
    list=()
    for word in "${words[@]}"; do
        [ $# = 2 ] || among "$word" "${@:3}" || die "'$word' is not one of: ${*:3}"
        among "$word" "${list[@]}" || list+=("$word")
    done
    [ ${#list[@]} != 0 ] || die "--$1 needs at least one entry"
}

in_bytes() {
    [[ ${1,,} =~ ^([1-9][0-9]{0,9})(([km])i?)?b?$ ]] || die "'$1' is not a size such as 8, 4K or 1M"
    local -A unit=([k]=1024 [m]=1048576 [none]=1)
    local bytes=$((BASH_REMATCH[1] * ${unit[${BASH_REMATCH[3]:-none}]}))
    ((bytes <= 1 << 30)) || die "'$1' is more than 1024M"
    echo "$bytes"
}

# Turns each SIZE or FIRST:LAST into FIRST:LAST in bytes.
as_ranges() {
    local item first last
    for item; do
        first=$(in_bytes "${item%%:*}") && last=$(in_bytes "${item#*:}") || exit
        ((first <= last)) || die "the range '$item' runs backwards"
        echo "$first:$last"
    done
}

read_options() {
    testbed='' profile='' hostfile='' device='' full='' rounds='' settle='' seconds='' osu='' build='' out='' ranges=''
    contenders=() measures=() sizes=() ib_settings=()
    command_line="bench/run${*:+$(printf ' %q' "$@" | sed 's/\\,/,/g')}"
    while [ $# != 0 ]; do
        case $1 in
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        -h | --help) sed -n '2,/^[^#]/s/^# \?//p' "$bench/run" && exit ;;
        --full) full=yes && shift && continue ;;
        --bed | --hostfile | --device | --contenders | --measures | --sizes | --rounds | --settle | \
            --profile | --seconds | --osu | --mca | --build | --out) [ -n "${2:-}" ] || die "$1 needs a value" ;;
        *) die "unknown option '$1'; see --help" ;;
        esac
        case $1 in
        --bed) testbed=$2 ;;
        --contenders) read_list contenders "$2" "${all_contenders[@]}" ;;
        --measures) read_list measures "$2" "${all_measures[@]}" ;;
        --sizes) read_list sizes "$2" && ranges=$(as_ranges "${sizes[@]}") || exit ;;
        --mca)
            [ $# -ge 3 ] || die "--mca needs a name and a value"
            ib_settings+=(--mca "$2" "$3") && shift
            ;;
        --hostfile | --osu | --build | --out) printf -v "${1#--}" %s "$(realpath -m -- "$2")" ;;
        *) printf -v "${1#--}" %s "$2" ;;
        esac
        shift 2
    done
    check_options
}

check_options() {
    if [ -n "$hostfile" ]; then
        [ -z "$testbed" ] || die "give --bed or --hostfile, not both"
        [[ -f $hostfile && -r $hostfile ]] || die "cannot read the hostfile $hostfile"
        [[ $device =~ ^[^:,\ ]+(:[0-9]+)?$ ]] ||
            die "--hostfile needs --device, such as mlx5_0:1, so that all contenders use one port"
        testbed=cluster
    else
        [ -z "$device" ] || die "--device goes with --hostfile"
        among "${testbed:=rxe}" rxe siw model || die "'$testbed' is not one of: rxe siw model"
    fi
    [[ -z $profile || $testbed == model ]] || die "--profile goes with --bed model"
    [[ ${rounds:-1} =~ ^[1-9][0-9]{0,3}$ ]] || die "--rounds takes a whole number from 1"
    [[ ${settle:-1} =~ ^[1-9][0-9]{0,3}$ ]] || die "--settle takes a whole number from 1"
    [[ ${seconds:-1} =~ ^[0-9]{0,3}\.?[0-9]+$ && ${seconds:-1} =~ [1-9] ]] ||
        die "--seconds takes a number above 0"
    [[ -z $osu || -d $osu ]] || die "$osu is not a folder"
    [[ -z $build || -x $build/bench/p2p ]] || die "$build has no bench/p2p; run 'make test-programs'"
}

# What the command line left open depends on the testbed.
settle_defaults() {
    local measure
    if [ -n "$full" ]; then
        [ ${#contenders[@]} != 0 ] || contenders=("${all_contenders[@]}")
        [ ${#measures[@]} != 0 ] || measures=("${testbed_targets[@]}")
        [ -n "$rounds" ] || : "${rounds:=$testbed_full_rounds}" "${settle:=$testbed_settle}"
    fi
    [ ${#contenders[@]} != 0 ] || contenders=(pml-ib ib openib tcp raw)
    if [ ${#measures[@]} = 0 ]; then
        measures=(latency rate bandwidth)
        ! among pinned "${testbed_targets[@]}" || measures+=(pinned)
    fi
    for measure in "${measures[@]}"; do
        among "$measure" "${testbed_measures[@]}" || die "this testbed measures only: ${testbed_measures[*]}"
    done
    : "${rounds:=3}" "${settle:=0}" "${seconds:=$testbed_seconds}"
    cache=$(realpath -m "${BTL_IB_BUILD:-$top/build}")/bench
    : "${out:=$cache/$testbed}"
}

# Prints the FIRST:LAST ranges at which a measure is taken.
ranges_of() {
    if among "$1" fetchop swap accumulate pinned; then
        as_ranges 8
    elif [ -n "$ranges" ]; then
        echo "$ranges"
    else
        case $1${full:+,full} in
        latency,full | bandwidth,full) as_ranges "${testbed_sweep[@]}" ;;
        rate,full) as_ranges 8 64 512 4K ;;
        bibandwidth,full | ???bandwidth,full) as_ranges 1M 4M ;;
        *bandwidth) as_ranges 1M ;;
        *) as_ranges 8 ;;
        esac
    fi
}

sizes_of() {
    if ((${round:-0} > rounds)); then
        sed -n "s/^$1 //p" "$out/unsettled.txt"
        return
    fi
    ranges_of "$1" | awk -F: '{ for (size = $1; size <= $2; size *= 2) print size }' | sort -nu
}
