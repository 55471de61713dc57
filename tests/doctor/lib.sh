# shellcheck shell=bash
# What the doctor's cases share. Most read its JSON.

# The runner reads this file once with no testbed, to list the cases.
[[ -v TESTBED ]] || return 0

doctor=$BUILD/tools/btl-ib-doctor
# The model's devices are not in sysfs, and this machine's own are none of its business.
[[ $TESTBED != model ]] || export SYSFS_PATH=$WORK/sysfs
export OMPI_MCA_opal_mca_base_component_path=$BUILD/.libs:SYSTEM_DEFAULT
export ASAN_OPTIONS=detect_leaks=0

# alone [MODEL_OPTION...] [env NAME=VALUE...]: runs the doctor without mpirun.
alone() {
    # shellcheck disable=SC2154 # job.sh sets them
    try "$TOP/tests/model/exec" "${model_arguments[@]}" \
        ${sanitizer_runtime:+--preload "$sanitizer_runtime"} "$@" "$doctor" "${format---json}"
}

expect_json() {
    jq -e "$1" "$OUT" >/dev/null || fail "the report does not satisfy: $1"
}

# expect_port NAME CONDITION
expect_port() {
    expect_json "[.ports[] | select(.port == \"$1\")] | length > 0 and all($2)"
}

# expect_paths VERDICT [FROM/PORT>TO/PORT...]: exactly these have that verdict.
expect_paths() {
    local found
    found=$(jq -r --arg verdict "$1" '[.paths[] | select(.verdict == $verdict) |
        "\(.from)/\(.from_port)>\(.to)/\(.to_port)"] | sort | join(" ")' "$OUT")
    expect "$found" = "${*:2}"
}

# expect_findings [REGEX...]: the findings, each as "SEVERITY CHECK HOST: PROBLEM => CURE", match
# these in order, and the exit status follows from them. The limit of an ordinary user who runs the
# tests is not the doctor's fault, so its warning counts only when asked for.
expect_findings() {
    local findings i patterns=("$@") worst
    worst=$(jq '[0, (.findings[].severity | {note: 0, warning: 1, error: 2}[.])] | max' "$OUT")
    expect_status "$worst"
    expect_json ".status == [\"ok\", \"warning\", \"error\"][$worst]"
    expect_json 'all(.findings[]; .cure | test("^[A-Za-z].*\\.$"))'
    mapfile -t findings < <(
        jq -r '.findings[] | "\(.severity) \(.check) \(.host): \(.problem) => \(.cure)" |
            gsub("\n"; " ")' "$OUT" |
            if [[ $* == *memlock* ]]; then cat; else sed '/^warning memlock/d'; fi
    )
    ((${#findings[@]} == $#)) || fail "${#findings[@]} findings, expected $#"
    for i in "${!patterns[@]}"; do
        [[ ${findings[i]} =~ ${patterns[i]} ]] || fail "'${findings[i]}' is not '${patterns[i]}'"
    done
}
