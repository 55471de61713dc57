# shellcheck shell=bash disable=SC2034,SC2154 # the parts of tests/run-cases share their variables
# Keeps the last result of each case, for --resume and to start slow cases first.
# A line of the journal is: name, result, seconds, fingerprint. The last line of a name counts.

journal=$root/journal
declare -A fingerprint_of last_result last_seconds last_fingerprint

# Documents and .cases files are left out here, since each affects few cases.
shared_fingerprint() {
    {
        grep -Ev '  docs/|\.(md|cases)$' <<<"$1"
        ompi_info --version
        [[ -z $HOSTFILE ]] || cat "$HOSTFILE"
        env | sed -En '/^(OMPI_MCA_|IBMODEL_|OSU_DIR=|MPI4PY_TESTS=)/p' | sort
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

take_fingerprints() {
    local checksums shared others name inputs
    local -A own
    checksums=$(cd "$TOP" && tools/list-sources | xargs -d '\n' sha256sum)
    shared=$(shared_fingerprint "$checksums")
    others=$(grep -E '  docs/|\.(md|cases)$' <<<"$checksums")
    for name; do
        inputs=${file_of[$name]}${inputs_of[$name]}
        [[ -n ${own[$inputs]-} ]] ||
            own[$inputs]=$(own_fingerprint "$others" "${file_of[$name]}" "${inputs_of[$name]}")
        fingerprint_of[$name]=${flavour_of[$name]}:${shared:0:16}:${own[$inputs]:0:16}
    done
}

# load_history NAME...
load_history() {
    local name result seconds fingerprint
    take_fingerprints "$@"
    # A crash may have cut the last line short. This ends it, and the loop ignores it.
    mkdir -p "$root" && echo >>"$journal"
    while read -r name result seconds fingerprint; do
        [[ $fingerprint =~ ^[a-z]+(:[0-9a-f]{16}){2}$ && $seconds =~ ^[0-9]+$ ]] || continue
        last_result[$name]=$result last_seconds[$name]=$seconds last_fingerprint[$name]=$fingerprint
    done <"$journal"
}

passed_before() {
    [[ -n $resume && ${last_result[$1]-} == passed ]] &&
        [[ $resume == any || ${last_fingerprint[$1]} == "${fingerprint_of[$1]}" ]]
}

# remember NAME RESULT SECONDS
remember() {
    echo "$* ${fingerprint_of[$1]}" >>"$journal"
    sync "$journal"
}
