# shellcheck shell=bash
# What exec and mpirun share: the model's options, and a fabric that lasts as long as one command.

die() {
    echo "${0##*/}: $1" >&2
    exit 2
}

need_value() {
    (($# >= 2)) || die "$1 needs a value"
}

# Takes one of the model's options from the front of the arguments, and sets `taken` to the number
# of words that it used: 0 if the first is not such an option.
take_model_option() {
    local name=${1#--}
    name=${name//-/_}
    taken=2
    case $1 in
    --profile | --faults | --seed | --speedup)
        need_value "$@"
        export "IBMODEL_${name^^}=$2"
        ;;
    --host-profile)
        [[ ${2-} =~ ^n[0-9]+= ]] || die "$1 needs nNUMBER=PROFILE"
        export "IBMODEL_PROFILE_$2"
        ;;
    --rank-profile)
        [[ ${2-} =~ ^[0-9]+= ]] || die "$1 needs RANK=PROFILE"
        export "IBMODEL_PROFILE_RANK$2"
        ;;
    --memlock)
        need_value "$@"
        ulimit -l "$2" || die "cannot set the locked-memory limit to $2 KiB"
        export IBMODEL_MEMLOCK=1
        ;;
    --watch-pages | --allow-leaks | --summary | --trace | --fast)
        export "IBMODEL_${name^^}=1"
        taken=1
        ;;
    *)
        # shellcheck disable=SC2034 # for the caller
        taken=0
        ;;
    esac
}

create_fabric() {
    [[ -f ${IBMODEL_LIB-} ]] || die "set IBMODEL_LIB to the path of the built libibmodel.so"
    IBMODEL_LIB=$(realpath "$IBMODEL_LIB")
    IBMODEL_DIR=$(mktemp -d /dev/shm/ibmodel.XXXXXX)
    export IBMODEL_LIB IBMODEL_DIR IBMODEL_HOST=${IBMODEL_HOST:-n1}
    trap 'rm -rf "$IBMODEL_DIR"' EXIT
    # hwloc would otherwise try X displays on TCP ports that are not ours, and look up the
    # names of PCI devices, which under ASan takes a second and 500 MB in each rank.
    export HWLOC_COMPONENTS=${HWLOC_COMPONENTS:--gl,-opencl,-pci}
}

# Runs a command, passes signals on to it, and exits with its status once it has ended.
supervise() {
    local child status=0
    set -- env --default-signal=INT,QUIT "$@"
    # The component, like the kernel, takes this capability to lift the limit.
    [[ -z ${IBMODEL_MEMLOCK-} ]] || ((EUID != 0)) || set -- setpriv --bounding-set=-ipc_lock "$@"
    "$@" <&0 &
    child=$!
    trap 'kill -TERM "$child" 2>/dev/null' INT TERM HUP
    wait "$child" || status=$?
    while kill -0 "$child" 2>/dev/null; do
        wait "$child" || status=$?
    done
    exit "$status"
}
