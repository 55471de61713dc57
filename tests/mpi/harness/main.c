/* Runs the named tests in one job, because starting a job costs more than most tests. */
#include "suite.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SELECTED 256
#define EXIT_USAGE   2

extern const test_t connect_tests[], p2p_tests[], datatype_tests[], collective_tests[],
    flood_tests[], sleep_tests[], cost_tests[], huge_tests[], finalize_tests[], rma_tests[],
    atomic_tests[], thread_tests[], dynamic_tests[], remap_tests[], memory_tests[], cache_tests[],
    soak_tests[], shape_tests[], epoch_tests[], window_tests[], matching_tests[];

static const test_t *const tables[] = {
    connect_tests, p2p_tests,    datatype_tests, collective_tests, flood_tests,  sleep_tests,
    cost_tests,    huge_tests,   finalize_tests, rma_tests,        atomic_tests, thread_tests,
    dynamic_tests, remap_tests,  memory_tests,   cache_tests,      soak_tests,   shape_tests,
    epoch_tests,   window_tests, matching_tests,
};

options_t options = {.shared_dir = ".", .seed = 1, .timeout = 300};

static const test_t *selected[MAX_SELECTED];
static int selected_count;

static const char usage[]
    = "usage: mpirun ... mpi_suite [OPTION]... TEST-OR-GROUP...\n"
      "  --list          print the tests\n"
      "  --quick         fewer and smaller messages, for a slow fabric\n"
      "  --partly        some hosts have no port, so ib need not carry all that crosses hosts\n"
      "  --without-ib    the job is for the other routes of pml ib, so ib must carry nothing\n"
      "  --shared DIR    a folder that every host can write (default: the current one)\n"
      "  --seconds N     how long connect.late_peer computes and soak.mixed runs\n"
      "  --count N       rounds of soak.mixed, when --seconds is not given; trials of shapes.any\n"
      "  --until FILE    soak.mixed starts to count its rounds once FILE exists\n"
      "  --seed N        chooses the random sizes (default 1)\n"
      "  --timeout N     seconds, beyond --seconds, after which a test fails (default 300)\n"
      "  --sessions N    run the tests in N MPI sessions in turn, without MPI_Init\n";

static _Noreturn void refuse(const char *argument, const char *reason)
{
    fprintf(stderr, "mpi_suite: %s: %s\n", argument, reason);
    exit(EXIT_USAGE);
}

static int parse_number(const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || '\0' != *end || value < 0 || value > INT_MAX / 2) {
        refuse(text, "expected a whole number, 0 or more");
    }
    return (int) value;
}

static void list_tests(void)
{
    for (int i = 0; i < LENGTH(tables); i++) {
        for (const test_t *test = tables[i]; NULL != test->name; test++) {
            printf("%s%s%s%s\n", test->name, (test->flags & TEST_FIRST) ? " (first in a job)" : "",
                   (test->flags & TEST_FINALIZES) ? " (last in a job)" : "",
                   (test->flags & TEST_BY_NAME) ? " (by name only)" : "");
        }
    }
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"list", no_argument, NULL, 'l'},           {"quick", no_argument, NULL, 'q'},
        {"shared", required_argument, NULL, 'd'},   {"seconds", required_argument, NULL, 's'},
        {"count", required_argument, NULL, 'c'},    {"until", required_argument, NULL, 'u'},
        {"seed", required_argument, NULL, 'r'},     {"timeout", required_argument, NULL, 't'},
        {"sessions", required_argument, NULL, 'n'}, {"child", required_argument, NULL, 'k'},
        {"partly", no_argument, NULL, 'p'},         {"without-ib", no_argument, NULL, 'w'},
        {"help", no_argument, NULL, 'h'},           {NULL, 0, NULL, 0},
    };
    options.program = argv[0];
    int option;
    while (-1 != (option = getopt_long(argc, argv, "h", known, NULL))) {
        switch (option) {
        case 'q':
            options.quick = true;
            break;
        case 'p':
            options.partly = true;
            break;
        case 'w':
            options.without_ib = true;
            break;
        case 'd':
            options.shared_dir = optarg;
            break;
        case 's':
            options.seconds = parse_number(optarg);
            break;
        case 'c':
            options.count = parse_number(optarg);
            break;
        case 'u':
            options.until = optarg;
            break;
        case 'r':
            options.seed = parse_number(optarg);
            break;
        case 't':
            options.timeout = parse_number(optarg);
            break;
        case 'n':
            options.sessions = parse_number(optarg);
            break;
        case 'k':
            exit(dynamic_child(optarg));
        case 'l':
            list_tests();
            exit(EXIT_SUCCESS);
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            fputs(usage, stderr);
            exit(EXIT_USAGE);
        }
    }
}

static bool name_selects(const char *name, const test_t *test)
{
    size_t length = strlen(name);
    bool in_group = 0 == strncmp(name, test->name, length) && '.' == test->name[length];
    return 0 == strcmp(name, test->name)
           || (in_group && !(test->flags & (TEST_FIRST | TEST_FINALIZES | TEST_BY_NAME)));
}

static void select_test(const test_t *test)
{
    if (MAX_SELECTED == selected_count) {
        refuse(test->name, "too many tests for one job");
    }
    if (selected_count > 0 && (test->flags & TEST_FIRST)) {
        refuse(test->name, "must be the first test of a job");
    }
    if (selected_count > 0 && (selected[selected_count - 1]->flags & TEST_FINALIZES)) {
        refuse(selected[selected_count - 1]->name, "must be the last test of a job");
    }
    selected[selected_count++] = test;
}

static void select_tests(const char *name)
{
    int before = selected_count;
    for (int i = 0; i < LENGTH(tables); i++) {
        for (const test_t *test = tables[i]; NULL != test->name; test++) {
            if (name_selects(name, test)) {
                select_test(test);
            }
        }
    }
    if (before == selected_count) {
        refuse(name, "selects no test; see --list");
    }
}

static int run_selected(void)
{
    int flags = 0;
    for (int i = 0; i < selected_count; i++) {
        flags |= selected[i]->flags;
    }
    if (flags & TEST_FINALIZES) {
        REQUIRE(0 == setenv("OMPI_MCA_async_mpi_finalize", "1", 1));
    }
    job_start(flags & TEST_THREADS);

    int failed = 0;
    for (int i = 0; i < selected_count; i++) {
        failed += !verdict_run(selected[i]);
    }
    if (!(flags & TEST_FINALIZES)) {
        int before = verdict_failures();
        job_finalize();
        failed += verdict_failures() - before;
    }
    return failed;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    parse_options(argc, argv);
    if (optind == argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    for (int i = optind; i < argc; i++) {
        select_tests(argv[i]);
    }
    int failed = run_selected();
    for (int session = 1; session < options.sessions; session++) {
        failed += run_selected();
    }
    return 0 == failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
