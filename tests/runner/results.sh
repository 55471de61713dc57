# shellcheck shell=bash disable=SC2034,SC2154 # the parts of tests/run-cases share their variables
# Reports the results: on the terminal as they come, and at the end as TAP, as JUnit XML and as
# the qualification's file.

qualification=$root/qualification.md
declare -A result_of seconds_of reason_of count=([passed]=0 [failed]=0 [skipped]=0)

log_of() {
    echo "$root/logs/${1//\//.}.log"
}

# follow_log NAME PID: in the background, so that a signal to the runner is not held up.
follow_log() {
    tail -n +1 -s 0.1 -f --pid="$2" "$(log_of "$1")" &
    wait $!
}

qualifies() {
    [[ " ${selected[*]} " == *' qualify/inventory@site '* ]]
}

# A path that cannot be written is found now, and no earlier run's results stay in it.
open_results() {
    local file
    mkdir -p "$root/logs"
    for file in "$tap_file" "$junit_file"; do
        [[ -z $file ]] || : >"$file" || die "Cannot write $file."
    done
    qualifies || return 0
    rm -f "$qualification"
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))' ||
        die "The qualification needs Python 3.9 or later as python3."
}

# store_result NAME passed|failed|skipped SECONDS REASON
store_result() {
    result_of[$1]=$2 seconds_of[$1]=$3 reason_of[$1]=${4//[$'\n\r']/ }
    count[$2]=$((${count[$2]} + 1))
}

add_earlier_pass() {
    store_result "$1" passed "${last_seconds[$1]}" ''
}

add_result() {
    store_result "$@"
    case $2 in
    passed) printf 'ok    %4d s  %s\n' "$3" "$1" ;;
    skipped) printf 'skip  %4d s  %s: %s\n' "$3" "$1" "${reason_of[$1]}" ;;
    failed)
        printf 'FAIL  %4d s  %s\n' "$3" "$1"
        [[ -n $verbose ]] || log_tail "$1" 25 '    | '
        ;;
    esac
}

# log_tail NAME LINES PREFIX: its last line always ends.
log_tail() {
    tail -n "$2" "$(log_of "$1")" | LC_ALL=C awk -v prefix="$3" '{ print prefix $0 }'
}

# Drops control characters, and bytes that are not Unicode text. iconv fails if it drops any.
printable() {
    { iconv -c -f UTF-8 -t UTF-16LE 2>/dev/null || true; } | iconv -f UTF-16LE -t UTF-8 |
        LC_ALL=C tr -d '\000-\010\013-\037' | LC_ALL=C sed 's/\xef\xbf[\xbe\xbf]//g'
}

print_tap() {
    local name number=0 description
    echo 'TAP version 13'
    echo "1..${#selected[@]}"
    for name in "${selected[@]}"; do
        description=${name//\\/\\\\}
        description="$((++number)) - ${description//#/\\#}"
        case ${result_of[$name]} in
        passed) echo "ok $description" ;;
        skipped) echo "ok $description # SKIP ${reason_of[$name]}" ;;
        failed) echo "not ok $description" && log_tail "$name" 100 '# ' ;;
        esac
    done
}

xml_escape() {
    LC_ALL=C sed 's/&/\&amp;/g; s/</\&lt;/g; s/>/\&gt;/g; s/"/\&quot;/g'
}

print_junit() {
    local name escaped
    echo '<?xml version="1.0" encoding="UTF-8"?>'
    printf '<testsuites>\n<testsuite name="btl_ib" tests="%d" failures="%d" errors="0" skipped="%d" time="%d">\n' \
        "${#selected[@]}" "${count[failed]}" "${count[skipped]}" "$SECONDS"
    for name in "${selected[@]}"; do
        escaped=$(xml_escape <<<"$name")
        printf '<testcase classname="%s" name="%s" time="%d">' "${escaped%%/*}" "${escaped#*/}" "${seconds_of[$name]}"
        case ${result_of[$name]} in
        skipped) printf '<skipped message="%s"/>' "$(xml_escape <<<"${reason_of[$name]}")" ;;
        failed)
            printf '<failure message="%s">' "$(log_of "$name" | xml_escape)"
            log_tail "$name" 100 '' | xml_escape
            printf '</failure>'
            ;;
        esac
        echo '</testcase>'
    done
    printf '</testsuite>\n</testsuites>\n'
}

write_qualification() {
    local name
    for name in "${selected[@]}"; do
        print_record "$name" "${result_of[$name]}" "${seconds_of[$name]}" "$(log_of "$name")"
    done | python3 -B -X utf8 "$TOP/tests/qualify/report" "$HOSTFILE" "$("$TOP/tools/version")" \
        "$(ompi_info --version | sed -n 1p)" | printable >"$qualification"
    echo "The results, without host names or addresses, are in $qualification"
}

# Fails if a case has failed.
close_results() {
    local name summary="${count[passed]} passed, ${count[failed]} failed"
    [[ -z $tap_file ]] || print_tap | printable >"$tap_file"
    [[ -z $junit_file ]] || print_junit | printable >"$junit_file"
    for name in "${selected[@]}"; do
        [[ ${result_of[$name]} != failed ]] || echo "Failed: $name: $(log_of "$name")"
    done
    if qualifies; then write_qualification; fi
    ((count[skipped] == 0)) || summary+=", ${count[skipped]} skipped"
    echo "$summary"
    ((count[failed] == 0))
}
