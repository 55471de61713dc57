/* What the parts of the p2p benchmark share. */
#ifndef BENCH_P2P_H
#define BENCH_P2P_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MIN_BURST = 2,
    MAX_BURST = 64,
};

/* The two ranks that are timed. Rank 0 starts each exchange and holds the clock. */
typedef struct {
    MPI_Comm comm;
    int rank;
    int size;  /* bytes in a message */
    int burst; /* messages that a stream has in flight */
    unsigned char *out;
    unsigned char *in;
    MPI_Win window; /* over `out` for gets, over `in` otherwise */
} pair_t;

typedef enum {
    MICROSECONDS_EACH,
    MESSAGES_PER_SECOND,
    MEGABYTES_PER_SECOND,
} unit_t;

typedef enum {
    NO_WINDOW,
    WINDOW_OVER_IN,
    WINDOW_OVER_OUT,
} window_kind_t;

typedef struct {
    const char *name;
    unit_t unit;
    window_kind_t window;
    /* Does one exchange and returns how many messages that was. */
    int (*exchange)(const pair_t *pair);
    /* Which ranks end up with the other's payload in `in`. */
    bool receives[2];
} pattern_t;

/* NULL if there is no such pattern. */
const pattern_t *pattern_named(const char *name);

enum {
    COUNTERS = 3,
};
extern const char *const counter_names[COUNTERS];

/* Until counters_open, every counter reads zero. */
void counters_open(void);
void counters_read(double values[COUNTERS]);
void counters_close(void);

typedef struct {
    double value;                 /* in the pattern's unit */
    double per_message[COUNTERS]; /* both ranks together */
} figure_t;

typedef struct {
    double seconds;
    long burst_bytes; /* a stream has about this much in flight */
} effort_t;

/* Collective over `comm`, which has two ranks. The figure is valid on rank 0. */
figure_t measure(MPI_Comm comm, const pattern_t *pattern, int size, effort_t effort);

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t bytes);
double now(void);

#endif
