# shellcheck shell=bash disable=SC2034,SC2154 # the parts of tests/run-cases share their variables
# Keeps the last result of each case, for --resume and to start slow cases first.
# A line of the journal is: name, result, seconds, fingerprint. The last line of a name counts.

journal=$root/journal
declare -A fingerprint_of last_result last_seconds last_fingerprint

setting_fingerprint() {
    {
        ompi_info --version
        [[ -z $HOSTFILE ]] || cat "$HOSTFILE"
        env | sed -En '/^(OMPI_MCA_|IBMODEL_|CHECK_PML=|OSU_DIR=|MPI4PY_TESTS=)/p' | sort
    } | sha256sum
}

# own_fingerprint CHECKSUMS FILE GLOBS: of a .cases file, the documents it names, and these files.
own_fingerprint() {
    local text globs glob checksum path
    text=$(<"$2")
    read -ra globs <<<"$3"
    {
        echo "$text"
        while read -r checksum path; do
            [[ $text != *"$path"* ]] || echo "$checksum $path"
            for glob in "${globs[@]}"; do
                # shellcheck disable=SC2053 # a glob
                [[ $path != $glob ]] || echo "$checksum $path"
            done
        done <<<"$1"
    } | sha256sum
}

# A fingerprint is flavour:setting:shared files:own files. Documents and .cases files are not among
# the shared ones, since each affects few cases.
take_fingerprints() {
    local unshared='  docs/|\.(md|cases)$' checksums setting shared others name inputs
    local -A own
    checksums=$(cd "$TOP" && tools/list-sources | xargs -d '\n' sha256sum)
    setting=$(setting_fingerprint)
    shared=$(grep -Ev "$unshared" <<<"$checksums" | sha256sum)
    others=$(grep -E "$unshared" <<<"$checksums")
    for name; do
        inputs=${file_of[$name]}${inputs_of[$name]}
        [[ -n ${own[$inputs]-} ]] ||
            own[$inputs]=$(own_fingerprint "$others" "${file_of[$name]}" "${inputs_of[$name]}")
        fingerprint_of[$name]=${flavour_of[$name]}:${setting:0:16}:${shared:0:16}:${own[$inputs]:0:16}
    done
}

# load_history NAME...
load_history() {
    local name result seconds fingerprint
    take_fingerprints "$@"
    # A crash may have cut the last line short. This ends it, and the loop ignores it.
    mkdir -p "$root" && echo >>"$journal"
    while read -r name result seconds fingerprint; do
        [[ $fingerprint =~ ^[a-z]+(:[0-9a-f]{16}){3}$ && $seconds =~ ^[0-9]+$ ]] || continue
        last_result[$name]=$result last_seconds[$name]=$seconds last_fingerprint[$name]=$fingerprint
    done <"$journal"
}

passed_before() {
    [[ ${last_result[$1]-} == passed ]] || return
    case $resume in
    same) [[ ${last_fingerprint[$1]} == "${fingerprint_of[$1]}" ]] ;;
    any) [[ ${last_fingerprint[$1]%:*:*} == "${fingerprint_of[$1]%:*:*}" ]] ;;
    *) return 1 ;;
    esac
}

# remember NAME RESULT SECONDS
remember() {
    echo "$* ${fingerprint_of[$1]}" >>"$journal"
    sync "$journal"
}
