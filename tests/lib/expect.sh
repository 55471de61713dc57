# shellcheck shell=bash
# Assertions on the last job or command: its exit status STATUS, and its output in OUT and ERR.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Ends a case that cannot apply here. The file tells this from a command that exits with 77.
skip() {
    echo "SKIPPED: ${1:?skip needs a reason}" >&2
    echo "$*" >"$RESULTS/skipped"
    exit 77
}

expect() {
    test "$@" || fail "expected $*"
}

expect_status() {
    ((STATUS == $1)) || fail "exit status $STATUS, expected $1"
}

# expect_failure [REGEX]
expect_failure() {
    ((STATUS != 0)) || fail "exit status 0, expected a failure"
    (($# == 0)) || expect_output "$1"
}

count_lines() {
    # grep's status is 1 for no match, and 2 for a bad pattern.
    cat "$OUT" "$ERR" | grep -Eac -e "$1" || (($? == 1))
}

expect_lines() {
    local count
    count=$(count_lines "$2") || fail "bad pattern '$2'"
    ((count == $1)) || fail "$count lines match '$2', expected $1"
}

expect_no_output() {
    expect_lines 0 "$1"
}

expect_output() {
    grep -Eaq -e "$1" "$OUT" "$ERR" || fail "no line matches '$1'"
}

# report_values NAME [rank R] [port P]: the counter's value on each line of btl_ib_report that has it.
report_values() {
    local name=$1 rank='[0-9]+' line=total
    shift
    while (($#)); do
        case $1 in
        rank) rank=$2 ;;
        port) line="port $2" ;;
        *) fail "report takes rank or port, not $1" ;;
        esac
        shift 2
    done
    sed -En "s|.*btl/ib: report: host [^ ]+ rank $rank $line( .*)? $name=([0-9]+).*|\2|p" "$ERR"
}

# A port that carried nothing has no line and counts as 0, but the totals must be there.
report() {
    local sum=0 value
    [[ -n $(report_values "$1") ]] || fail "no report has the counter $1"
    for value in $(report_values "$@"); do
        sum=$((sum + value))
    done
    echo "$sum"
}

expect_report() {
    local sum
    sum=$(report "$1" "${@:4}") || exit
    test "$sum" "$2" "$3" || fail "$1${4:+ of ${*:4}} is $sum, expected $2 $3"
}

expect_each_rank() {
    local values value
    mapfile -t values < <(report_values "$1")
    ((${#values[@]} >= RANKS)) || fail "${#values[@]} of $RANKS ranks report $1"
    for value in "${values[@]}"; do
        test "$value" "$2" "$3" || fail "a rank's $1 is $value, expected $2 $3"
    done
}

expect_carried() {
    local name sum
    for name in send_bytes put_bytes get_bytes atomics; do
        sum=$(report "$name") || exit
        ((sum == 0)) || return 0
    done
    fail "ib carried nothing"
}
