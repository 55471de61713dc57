# shellcheck shell=bash disable=SC2154 # the parts of bench/run share their variables
# From samples.csv to summary.csv, report.md and the plots.

print_report() {
    echo "## ${testbed_title^}"
    echo
    echo "    $command_line"
    echo
    echo "$(mpirun --version | sed -n '1s/.*(\(.*\))/\1/p'), started from $(nproc) cores of" \
        "$(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo)."
    echo "Times are from $([ -n "$osu" ] && echo OSU || echo bench/p2p); raw is perftest." \
        "A figure is the median of its rounds +- half their range; (of N) marks fewer rounds."
    echo "A ratio is the median of those within each round, with its 95% interval from 6 rounds on."
    analyse report "$out" "$testbed" "${contenders[@]}"
    if [ -s "$out/failures.txt" ]; then
        printf '\n### Did not run\n\n'
        awk '!seen[$0]++ { print "    " $0 }' "$out/failures.txt"
    fi
}

has_plot() {
    wanted "$1" && (($(sizes_of "$1" | wc -l) > 1))
}

# plot MEASURE Y_LABEL
plot() {
    local contender present=()
    for contender in "${contenders[@]}"; do
        if grep -q "^$1,[0-9]*,$contender," "$out/summary.csv"; then
            present+=("$contender")
        fi
    done
    if [ ${#present[@]} != 0 ] && has_plot "$1"; then
        (cd "$out" && gnuplot -c "$bench/lib/plot.gp" "$1" "$2" "${testbed_title^}" "${present[*]}")
    fi
}

write_report() {
    echo
    print_report | tee "$out/report.md"
    plot latency "latency (us)"
    plot rate "messages/s"
    plot bandwidth "bandwidth (MB/s)"
    plot bibandwidth "bandwidth both ways (MB/s)"
    printf '\nTook %d s. The report, CSV files, plots and logs are in %s\n' "$SECONDS" "$out"
}
