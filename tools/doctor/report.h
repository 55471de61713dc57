/* What the doctor has learnt. Rows hold no pointers, so that they can travel between hosts. */
#ifndef DOCTOR_REPORT_H
#define DOCTOR_REPORT_H

#include "btl_ib/fabric/btl_ib_address.h"

#include <stdio.h>

enum {
    NAME_SIZE = BTL_IB_NAME_SIZE + 8,
    PHRASE_SIZE = 256,
    SENTENCE_SIZE = 1024,
};

/* The worst one is the exit status. */
typedef enum {
    NOTE,
    WARNING,
    ERROR,
    UNKNOWN /* the doctor itself failed */
} severity_t;

/* The three components of ib, by framework. */
enum {
    BTL,
    OSC,
    PML,
    COMPONENT_KINDS
};

extern const char *const frameworks[COMPONENT_KINDS];

typedef struct {
    char file[SENTENCE_SIZE]; /* empty if Open MPI finds none */
    int32_t loads, chosen;
    int32_t is_registered; /* in the doctor, which then knows its parameters */
} component_row_t;

typedef struct {
    char name[NAME_SIZE], open_mpi[NAME_SIZE];
    component_row_t components[COMPONENT_KINDS];
    char pml[NAME_SIZE]; /* the one that mpirun would choose; empty if unknown */
    int64_t memlock_kib; /* -1 without a limit */
    char cache[16];
} host_row_t;

typedef struct {
    char host[NAME_SIZE], name[NAME_SIZE], value[SENTENCE_SIZE], source[PHRASE_SIZE];
} setting_row_t;

typedef enum {
    UNUSED,
    STANDS_BY,
    USED_BY_OTHER_RANKS,
    USED
} use_t;

/* Of a device that did not open, only the names, `use` and `why` are known; `state` is empty. */
typedef struct {
    char host[NAME_SIZE], name[NAME_SIZE];
    char state[16], link_layer[16], fabric[16], distance[16];
    char gid[NAME_SIZE], partitions[PHRASE_SIZE], cpus[PHRASE_SIZE];
    char addresses[BTL_IB_MAX_PORT_ADDRESSES][NAME_SIZE]; /* those that ib would listen on */
    char why[PHRASE_SIZE];
    int32_t speed, mtu, lid, numa_node, use;
} port_row_t;

typedef struct {
    char host[NAME_SIZE], port[NAME_SIZE];
    uint32_t speed; /* of the link, in Mbit/s */
} path_end_t;

typedef enum {
    PATH_OK,
    PATH_SLOW,
    PATH_DEAD
} verdict_t;

typedef struct {
    path_end_t from, to; /* without ports if no two pair up */
    char why[PHRASE_SIZE];
    int32_t verdict;
    int32_t is_guess;                  /* the addresses would as well suit other ports */
    uint32_t round_trip_ns, bandwidth; /* Mbit/s */
} path_row_t;

/* A request from one port has been answered at the other. */
typedef struct {
    path_end_t from, to; /* `to` has no port if none of that host's has answered */
} cable_row_t;

typedef struct {
    char host[NAME_SIZE], check[16], problem[SENTENCE_SIZE], cure[SENTENCE_SIZE];
    int32_t severity;
} finding_row_t;

typedef struct {
    size_t row_size, count;
    void *rows;
} table_t;

typedef struct {
    table_t hosts, settings, ports, cabling, paths, findings;
} report_t;

extern report_t report;
extern char this_host[NAME_SIZE];

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration takes none
#define EACH_ROW(type, row, table)                                                                 \
    for (type *row = (table).rows; NULL != row && row < (type *) (table).rows + (table).count;     \
         ++row)
// NOLINTEND(bugprone-macro-parentheses)

/* Formats into an array, cutting off what does not fit. */
#define PUT(array, ...) put_text(array, sizeof(array), __VA_ARGS__)
void put_text(char *to, size_t size, const char *format, ...) BTL_IB_PRINTF(3);

/* Zeroed rows, valid until the table next grows. */
void *add_rows(table_t *table, size_t count);
/* The new finding concerns this host. */
finding_row_t *add_finding(severity_t severity, const char *check, const char *cure,
                           const char *problem_format, ...) BTL_IB_PRINTF(4);
severity_t worst_finding(void);
const char *severity_name(int severity);
const char *verdict_name(int verdict);

/* Ends the doctor with the status UNKNOWN. */
_Noreturn void give_up(const char *format, ...) BTL_IB_PRINTF(1);

void print_text(void);
void print_json(void);

#endif
