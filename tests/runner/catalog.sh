# shellcheck shell=bash disable=SC2034,SC2154 # the parts of tests/run-cases share their variables
# Reads what the .cases files declare, and selects the cases that the command line asks for.

models=(model:{connectx,roce,iwarp,minimal,multi,mixed})
catalog=() selected=()
# By the name of a case. The last two hold lists, with a space on both sides of each word.
declare -A tier_of testbed_of flavour_of file_of call_of resources_of inputs_of

print_record() {
    local IFS=$'\t'
    echo "$*"
}

# declare_case TIER CALL TESTBED...
declare_case() {
    local tier=$1 call=$2 testbed function
    shift 2
    function=${call#pml_ib } function=${function%% *}
    declare -F "$function" >/dev/null || die "$file: no function $function above its declaration"
    (($#)) || die "$file: $call has no testbed"
    for testbed; do
        case ${testbed%+*} in
        models) declare_case "$tier" "$call" "${models[@]/%/${testbed#models}}" ;;
        host | model:?* | rxe | siw | site) print_record "$tier" "$testbed" "$file" "$call" ;;
        *) die "$file: $call has the unknown testbed $testbed" ;;
        esac
    done
}

# declare_property holds|reads VALUE CALL...
declare_property() {
    local call
    (($# > 2)) || die "$file: $1 ${2-} names no case"
    for call in "${@:3}"; do
        print_record "$1" "$2" "$file" "$call"
    done
}

# Prints a record for each declaration: keyword, value, file, call.
read_declarations() {
    local file BUILD=$root
    shopt -s nullglob inherit_errexit
    for file in "$TOP"/tests/*/*.cases "$TOP"/bench/*.cases; do
        # shellcheck disable=SC1090,SC2317 # any file of cases, which calls these functions
        (
            quick() { declare_case quick "$@"; }
            long() { declare_case long "$@"; }
            holds() { declare_property holds "$@"; }
            runs_alone() { declare_property holds machine "$@"; }
            reads() { declare_property reads "$@"; }
            source "$file"
        )
    done
}

# add_case TIER TESTBED FILE CALL
add_case() {
    local folder=${3%/*} name flavour=release resources=' '
    name=${folder##*/}/${4// /-}@$2
    [[ -z ${tier_of[$name]-} ]] || die "$3: $name is declared twice"
    case $2 in
    *+*) flavour=${2#*+} ;;
    model:*) flavour=asan ;;
    site) flavour=user ;; # a site's compiler may have warnings that ours lacks
    esac
    case ${2%+*} in
    rxe | siw) resources=' rig ' ;;
    site) resources=' site ' ;;
    esac
    catalog+=("$name")
    tier_of[$name]=$1 testbed_of[$name]=${2%+*} file_of[$name]=$3 call_of[$name]=$4
    flavour_of[$name]=${forced_flavour:-$flavour} resources_of[$name]=$resources inputs_of[$name]=' '
}

# add_property holds|reads VALUE FILE CALL: for the folder's cases whose call starts with these words.
add_property() {
    local name found=''
    for name in "${catalog[@]}"; do
        [[ "${call_of[$name]#pml_ib } " == "$4 "* ]] || continue
        found=yes # perhaps in another folder, whose library this file has sourced
        [[ ${file_of[$name]%/*} == "${3%/*}" ]] || continue
        if [[ $1 == holds ]]; then resources_of[$name]+="$2 "; else inputs_of[$name]+="$2 "; fi
    done
    [[ -n $found ]] || die "$3: no case starts with '$4'"
}

load_catalog() {
    local records record
    records=$(read_declarations)
    while IFS=$'\t' read -ra record; do
        case ${record[0]-} in quick | long) add_case "${record[@]}" ;; esac
    done <<<"$records"
    while IFS=$'\t' read -ra record; do
        case ${record[0]-} in holds | reads) add_property "${record[@]}" ;; esac
    done <<<"$records"
}

# case_holds NAME RESOURCE
case_holds() {
    [[ ${resources_of[$1]} == *" $2 "* ]]
}

# matches NAME PATTERN...
matches() {
    local pattern
    for pattern in "${@:2}"; do
        # shellcheck disable=SC2053 # the pattern is a glob
        [[ $1 != *$pattern* ]] || return 0
    done
    return 1
}

# select_matching WITH_LONG PATTERN...: sets "selected", and fails if that is empty.
select_matching() {
    local name
    selected=()
    for name in "${catalog[@]}"; do
        [[ ${tier_of[$name]} == quick || -n $1 ]] || continue
        if [[ ${testbed_of[$name]} == site ]]; then [[ -n $HOSTFILE ]]; else [[ -z $HOSTFILE ]]; fi || continue
        matches "$name" "${@:2}" || continue
        matches "$name" "${skips[@]}" || selected+=("$name")
    done
    ((${#selected[@]}))
}

# Names that match only long cases select those, even without --all.
select_cases() {
    local name
    for name in "${names[@]}"; do
        select_matching yes "$name" || die "No case matches '$name'; --list --all prints their names."
    done
    select_matching "$all" "${names[@]:-}" || select_matching yes "${names[@]:-}" ||
        die "There is no case to run."
}
