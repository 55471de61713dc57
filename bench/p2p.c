/* Point-to-point benchmark between the first and the last rank of a job. */
#include "p2p.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[]
    = "usage: p2p                 print a table of latency and bandwidth\n"
      "       p2p [-c] [-t SECONDS] [-b BYTES] MEASURE[:BYTES]...\n"
      "                           print a line 'result MEASURE BYTES VALUE' for each\n"
      "MEASURE: latency, put, get, fetchop, swap, accumulate, lock (us); rate (messages/s);\n"
      "bandwidth, bibandwidth, putbandwidth, getbandwidth, accbandwidth (MB/s); pinned (MiB\n"
      "after first contact); startup (s for MPI_Init and an all-to-all).\n"
      "  -c  also count ib's work requests, completions and copied bytes per message\n"
      "  -t  time to spend on each (default 0.2)\n"
      "  -b  bytes that a stream has in flight, in 2 to 64 messages (default 16777216)";

enum {
    DEFAULT_SIZE = 8,
    MAX_SIZE = 1 << 30,
    PAGE = 4096,
};

typedef struct {
    int rank;
    int ranks;
    MPI_Comm pair; /* MPI_COMM_NULL on the ranks in between */
    double startup_seconds;
    double pinned_mib;
    effort_t effort;
    bool count;
} job_t;

void fail(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    (void) fprintf(stderr, "p2p: %s\n", text);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

/* For a mistake that every rank sees: says it once and ends the job quietly. */
static _Noreturn void refuse(const job_t *job, const char *problem, const char *text)
{
    if (0 == job->rank) {
        (void) fprintf(stderr, "p2p: %s%s\n%s\n", problem, text, usage);
    }
    counters_close();
    MPI_Finalize();
    exit(2);
}

void *allocate(size_t bytes)
{
    void *memory = aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
    if (NULL == memory) {
        fail("no memory for %zu bytes", bytes);
    }
    return memory;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

static double pinned_mib(void)
{
    static const char label[] = "VmPin:";
    char line[256];
    double kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    if (NULL == status) {
        fail("cannot open /proc/self/status");
    }
    while (NULL != fgets(line, sizeof(line), status)) {
        if (0 == strncmp(line, label, strlen(label))) {
            kib = strtod(line + strlen(label), NULL);
        }
    }
    (void) fclose(status);
    return kib < 0 ? -1 : kib / 1024;
}

/* Written out because MPI_Alltoall forwards small blocks, and so connects only some pairs. */
static void contact_everyone(const job_t *job)
{
    int others = job->ranks - 1;
    MPI_Request *requests = allocate(sizeof(MPI_Request) * 2 * others);
    int *heard = allocate(sizeof(int) * others);
    for (int i = 0; i < others; ++i) {
        int peer = (job->rank + 1 + i) % job->ranks;
        MPI_Irecv(&heard[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(&job->rank, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[others + i]);
    }
    MPI_Waitall(2 * others, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < others; ++i) {
        if (heard[i] != (job->rank + 1 + i) % job->ranks) {
            fail("the first all-to-all delivered a wrong value");
        }
    }
    free(heard);
    free(requests);
}

static job_t start(int *argc, char ***argv)
{
    job_t job = {.effort = {.seconds = 0.2, .burst_bytes = 16 << 20}};
    double began = now();
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
    if (job.ranks < 2) {
        refuse(&job, "needs two ranks or more", "");
    }
    contact_everyone(&job);
    double worst[2];
    worst[0] = now() - began;
    worst[1] = pinned_mib();
    MPI_Allreduce(MPI_IN_PLACE, worst, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    job.startup_seconds = worst[0];
    job.pinned_mib = worst[1];

    bool timed = 0 == job.rank || job.ranks - 1 == job.rank;
    MPI_Comm_split(MPI_COMM_WORLD, timed ? 0 : MPI_UNDEFINED, job.rank, &job.pair);
    return job;
}

static void print_table(const job_t *job)
{
    static const struct {
        int bytes;
        const char *label;
    } sizes[]
        = {{8, "8 B"},           {64, "64 B"},           {512, "512 B"},     {4 << 10, "4 KiB"},
           {32 << 10, "32 KiB"}, {256 << 10, "256 KiB"}, {1 << 20, "1 MiB"}, {4 << 20, "4 MiB"}};
    char hosts[2][MPI_MAX_PROCESSOR_NAME];
    char mine[MPI_MAX_PROCESSOR_NAME] = "";
    int length;
    MPI_Get_processor_name(mine, &length);
    MPI_Gather(mine, sizeof(mine), MPI_CHAR, hosts, sizeof(mine), MPI_CHAR, 0, job->pair);
    if (0 == job->rank) {
        printf("Rank 0 on %s to rank %d on %s\n\n", hosts[0], job->ranks - 1, hosts[1]);
        printf("%8s %14s %18s %14s\n", "size", "latency (us)", "bandwidth (MB/s)", "messages/s");
    }
    for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); ++i) {
        int bytes = sizes[i].bytes;
        figure_t latency = measure(job->pair, pattern_named("latency"), bytes, job->effort);
        figure_t rate = measure(job->pair, pattern_named("rate"), bytes, job->effort);
        if (0 == job->rank) {
            printf("%8s %14.2f %18.2f %14.0f\n", sizes[i].label, latency.value,
                   rate.value * bytes / 1e6, rate.value);
        }
    }
}

static void print_result(const job_t *job, const char *name, int size, double value)
{
    if (0 == job->rank) {
        printf("result %s %d %.6g\n", name, size, value);
    }
}

static void time_pattern(const job_t *job, const pattern_t *pattern, int size)
{
    figure_t figure = measure(job->pair, pattern, size, job->effort);
    print_result(job, pattern->name, size, figure.value);
    for (int i = 0; job->count && i < COUNTERS; ++i) {
        char name[64];
        (void) snprintf(name, sizeof(name), "%s.%s", pattern->name, counter_names[i]);
        print_result(job, name, size, figure.per_message[i]);
    }
}

static long read_bytes(const job_t *job, const char *text)
{
    char *end;
    long bytes = strtol(text, &end, 10);
    if (end == text || '\0' != *end || bytes < 0 || bytes > MAX_SIZE) {
        refuse(job, "not a number of bytes up to 1 GiB: ", text);
    }
    return bytes;
}

/* `request` is MEASURE or MEASURE:BYTES. */
static void serve(const job_t *job, char *request)
{
    long size = DEFAULT_SIZE;
    char *colon = strchr(request, ':');
    if (NULL != colon) {
        *colon = '\0';
        size = read_bytes(job, colon + 1);
    }
    const pattern_t *pattern = pattern_named(request);
    if (0 == strcmp(request, "startup")) {
        print_result(job, request, job->ranks, job->startup_seconds);
    } else if (0 == strcmp(request, "pinned")) {
        if (job->pinned_mib < 0) {
            refuse(job, "/proc/self/status has no VmPin", "");
        }
        print_result(job, request, job->ranks, job->pinned_mib);
    } else if (NULL == pattern) {
        refuse(job, "unknown measure: ", request);
    } else if ((0 == strcmp(request, "fetchop") || 0 == strcmp(request, "swap"))
               && sizeof(int64_t) != size) {
        refuse(job, "works on 8 bytes: ", request);
    } else if (0 == strncmp(request, "acc", strlen("acc")) && 0 != size % sizeof(int64_t)) {
        refuse(job, "works on multiples of 8 bytes: ", request);
    } else if (MPI_COMM_NULL != job->pair) {
        time_pattern(job, pattern, (int) size);
    }
}

static void read_options(job_t *job, int argc, char **argv)
{
    opterr = 0;
    for (int option; - 1 != (option = getopt(argc, argv, "ct:b:"));) {
        if ('c' == option) {
            job->count = true;
        } else if ('t' == option) {
            char *end;
            job->effort.seconds = strtod(optarg, &end);
            if ('\0' != *end || !(job->effort.seconds > 0 && job->effort.seconds <= 3600)) {
                refuse(job, "not a number of seconds: ", optarg);
            }
        } else if ('b' == option) {
            job->effort.burst_bytes = read_bytes(job, optarg);
        } else {
            refuse(job, "the options are -c, -t SECONDS and -b BYTES", "");
        }
    }
}

int main(int argc, char **argv)
{
    (void) setvbuf(stdout, NULL, _IOLBF, 0);
    job_t job = start(&argc, &argv);
    read_options(&job, argc, argv);
    if (job.count) {
        counters_open();
    }
    if (optind == argc && MPI_COMM_NULL != job.pair) {
        print_table(&job);
    }
    for (int i = optind; i < argc; ++i) {
        serve(&job, argv[i]);
    }
    counters_close();
    if (MPI_COMM_NULL != job.pair) {
        MPI_Comm_free(&job.pair);
    }
    MPI_Finalize();
    return 0;
}
