#include "scenario.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

options_t options = {.shared_dir = ".", .seed = 1, .timeout = 300};

static char **arguments;

const char *scenario_parse(int argc, char **argv)
{
    REQUIRE(argc > 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    arguments = argv + 2;
    return argv[1];
}

int argument(const char *name)
{
    size_t length = strlen(name);
    for (char **word = arguments; NULL != *word; word++) {
        if (0 == strncmp(*word, name, length) && '=' == (*word)[length]) {
            return (int) strtol(*word + length + 1, NULL, 10);
        }
    }
    return 0;
}

int scenario_main(int argc, char **argv, const test_t *tests)
{
    const char *name = scenario_parse(argc, argv);
    while (NULL != tests->name && 0 != strcmp(name, tests->name)) {
        tests++;
    }
    if (NULL == tests->name) {
        fprintf(stderr, "%s: no test is named %s\n", argv[0], name);
        return EXIT_FAILURE;
    }
    options.seconds = argument("seconds");
    job_start(false);
    bool passed = verdict_run(tests);
    if (!(tests->flags & TEST_FINALIZES)) {
        job_finalize();
    }
    return passed && 0 == verdict_failures() ? EXIT_SUCCESS : EXIT_FAILURE;
}

void stop_until_signal(double seconds, int signal_number)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal_number};
    /* It repeats, in case it first fires before the process has stopped. */
    struct itimerspec when = {.it_value.tv_sec = (time_t) seconds, .it_interval.tv_sec = 1};
    when.it_value.tv_nsec = (long) (1e9 * (seconds - (double) when.it_value.tv_sec));
    timer_t timer;
    REQUIRE(0 == timer_create(CLOCK_MONOTONIC, &event, &timer));
    REQUIRE(0 == timer_settime(timer, 0, &when, NULL));
    raise(SIGSTOP);
    timer_delete(timer);
}

void stop_seconds(double seconds)
{
    stop_until_signal(seconds, SIGCONT);
}

void announce_stop(int to_rank, double seconds, int signal_number)
{
    event_send("stopping", to_rank);
    stop_until_signal(seconds, signal_number);
}

/* A process cannot say that it has stopped, only that it is about to. */
void await_stop(int from_rank)
{
    event_wait("stopping", from_rank);
    sleep_seconds(0.1);
}

void progress_seconds(double seconds)
{
    double end = clock_seconds() + seconds;
    do {
        make_progress();
    } while (clock_seconds() < end);
}
