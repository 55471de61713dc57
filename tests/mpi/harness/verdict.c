/* Runs one test and judges it: no failed expectation, and ib carried what crossed hosts. */
#include "counters.h"
#include "events.h"
#include "suite.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_REPORTS 5

static const char *running = "start";
static atomic_int failures;
static int failures_before;
static char note[200];
static char timeout_message[200];

/* By rank, as TEST_FIRST tests run before hosts are known. The last entry is for other jobs. */
static _Atomic count_t *moved;
static count_t carried_before, arrived_before;
static count_t total_crossed, total_carried;

void verdict_fail(const char *file, int line, const char *format, ...)
{
    if (failures++ - failures_before >= MAX_REPORTS) {
        return;
    }
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: rank %d: %s (%s:%d)\n", running, job.rank, text, basename(file), line);
}

void verdict_abort(const char *file, int line, const char *condition)
{
    fprintf(stderr, "FAIL %s: rank %d: needed %s; errno is \"%s\" (%s:%d)\n", running, job.rank,
            condition, strerror(errno), basename(file), line);
    _exit(EXIT_FAILURE);
}

int verdict_failures(void)
{
    return failures;
}

void verdict_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof(note), format, arguments);
    va_end(arguments);
}

void verdict_count(int rank, size_t bytes)
{
    if (MPI_PROC_NULL != rank) {
        moved[rank] += bytes;
    }
}

void verdict_count_foreign(size_t bytes)
{
    moved[job.size] += bytes;
}

static count_t carried_so_far(void)
{
    return counter("send_bytes") + counter("put_bytes") + counter("get_bytes")
           + sizeof(uint64_t) * counter("atomics");
}

static count_t arrived_so_far(void)
{
    return counter("receive_bytes") + counter("get_bytes");
}

void verdict_prove(void)
{
    job_find_layout();
    count_t crossed = moved[job.size];
    for (int rank = 0; rank < job.size; rank++) {
        crossed += job_is_remote(rank) ? moved[rank] : 0;
    }
    MPI_Barrier(job.comm);
    count_t carried = carried_so_far() - carried_before;
    /* Another job's counters are out of sight. If it reads our messages by RDMA and sends its own
     * as datagrams, only what has arrived here shows them. */
    count_t arrived = 0 < moved[job.size] ? arrived_so_far() - arrived_before : 0;
    carried = arrived > carried ? arrived : carried;
    total_crossed = sum_over_ranks(crossed);
    total_carried = sum_over_ranks(carried);
    if (options.without_ib) {
        EXPECT(0 == total_carried, "ib carried %llu bytes", total_carried);
    } else if (0 == job.rank) {
        EXPECT(total_crossed > 0, "no proof: nothing crossed hosts");
        EXPECT(total_carried >= (options.partly ? 1 : total_crossed),
               "no proof: ib carried %llu of %llu bytes", total_carried, total_crossed);
    }
}

static void time_out(int signal_number)
{
    (void) signal_number;
    ssize_t written = write(STDERR_FILENO, timeout_message, strlen(timeout_message));
    (void) written;
    _exit(EXIT_FAILURE);
}

/* The alarm stays set after the last test, so it also bounds MPI_Finalize. */
static void set_alarm(void)
{
    int limit = options.timeout + options.seconds;
    snprintf(timeout_message, sizeof(timeout_message), "FAIL %s: rank %d: still busy after %d s\n",
             running, job.rank, limit);
    signal(SIGALRM, time_out);
    alarm((unsigned) limit);
}

static void begin(const test_t *test)
{
    running = test->name;
    failures_before = failures;
    note[0] = '\0';
    total_crossed = total_carried = carried_before = arrived_before = 0;
    moved = calloc((size_t) job.size + 1, sizeof(*moved));
    REQUIRE(NULL != moved);
    set_alarm();
    EXPECT(0 != job.rank || options.without_ib || counters_exist(),
           "no proof: the ib component is not loaded");
    if (!(test->flags & TEST_FIRST)) {
        job_find_layout();
        carried_before = carried_so_far();
        arrived_before = arrived_so_far();
        MPI_Barrier(job.comm);
    }
}

bool verdict_run(const test_t *test)
{
    double start = clock_seconds();
    begin(test);
    test->run();
    if (!(test->flags & (TEST_FINALIZES | TEST_IDLE))) {
        verdict_prove();
    }
    free((void *) moved);

    count_t failed = (count_t) (failures - failures_before);
    if (!(test->flags & TEST_FINALIZES)) {
        failed = sum_over_ranks(failed);
    }
    if (0 == job.rank || (failed > 0 && (test->flags & TEST_FINALIZES))) {
        printf("%s %-28s %6.2f s  crossed=%llu carried=%llu%s%s\n", 0 == failed ? "PASS" : "FAIL",
               test->name, clock_seconds() - start, total_crossed, total_carried,
               '\0' == note[0] ? "" : " ", note);
    }
    return 0 == failed;
}
