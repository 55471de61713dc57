/* What every MPI test sees: the job, its options, and the way to report. */
#ifndef SUITE_H
#define SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB           ((size_t) 1024)
#define MIB           (1024 * KIB)
#define LENGTH(array) ((int) (sizeof(array) / sizeof((array)[0])))

enum {
    /* Needs a job with no connection yet, so job_layout is not filled in while it runs. */
    TEST_FIRST = 1,
    /* Calls job_finalize itself, without Open MPI's barrier; each rank gives its own verdict. */
    TEST_FINALIZES = 2,
    TEST_THREADS = 4,
    /* Nothing in it needs ib to carry data, so the usual proof does not apply. */
    TEST_IDLE = 8,
    /* Needs a particular job or adapter, so its group's name does not select it. */
    TEST_BY_NAME = 16,
};

typedef struct {
    const char *name; /* GROUP.TEST; NULL ends a table */
    void (*run)(void);
    int flags;
} test_t;

typedef struct {
    const char *program;
    const char *shared_dir;
    const char *until;
    bool quick;
    bool partly;
    bool without_ib;
    int seconds;
    int count;
    int seed;
    int timeout;
    int sessions;
} options_t;

typedef struct {
    MPI_Comm comm;
    int rank;
    int size;
} job_t;

/* Neighbours in an order of the ranks that alternates between hosts. */
typedef struct {
    int hosts;
    int next;
    int previous;
    int partner; /* MPI_PROC_NULL for the odd one out */
    bool leads;  /* true for one of two partners */
    bool follows;
} layout_t;

extern options_t options;
extern job_t job;
extern layout_t job_layout;

static inline int scaled(int full, int quick)
{
    return options.quick ? quick : full;
}

/* job.c */
void job_start(bool threads);
void job_finalize(void);
void job_find_layout(void);
/* Whether ib must carry traffic with this rank. In a job on one host, every other rank counts. */
bool job_is_remote(int rank);

/* verdict.c. A failed expectation is reported and the test goes on, so collectives still match. */
#define EXPECT(condition, ...)                                                                     \
    ((condition) ? (void) 0 : verdict_fail(__FILE__, __LINE__, __VA_ARGS__))
/* For what a test cannot go on without: ends the job with errno's text. */
#define REQUIRE(condition) ((condition) ? (void) 0 : verdict_abort(__FILE__, __LINE__, #condition))

void verdict_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void verdict_abort(const char *file, int line, const char *condition);
int verdict_failures(void);
/* Adds to the result line; only rank 0's note is shown. */
void verdict_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Records payload that moved between this rank and another. One of the two records it. */
void verdict_count(int rank, size_t bytes);
/* The same for a process of another job, which shared memory never reaches. */
void verdict_count_foreign(size_t bytes);
/* Collective: fails unless ib has carried what the running test has recorded so far. */
void verdict_prove(void);
bool verdict_run(const test_t *test);

/* test_dynamic.c: the main program of a spawned process. */
int dynamic_child(const char *port);

#endif
