/* The messages of windows, and the checks on them. Needs no device and no Open MPI.
 *
 * A target handles an origin's requests in order, and its replies keep that order. So a reply needs
 * no number, and shows that every earlier request has been carried out too. */
#ifndef MCA_OSC_IB_WIRE_H
#define MCA_OSC_IB_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    OSC_IB_LONGEST_MESSAGE = 16 << 10
};

typedef enum {
    /* Requests, which the target's service thread can handle. */
    OSC_IB_ACCESS,    /* runs follow, and then the operand */
    OSC_IB_FLUSH,     /* does nothing but ask for a reply */
    OSC_IB_FIND_KEYS, /* a range of a dynamic window follows; the reply has its keys, or nothing */
    OSC_IB_BORROW,    /* the reply is a loan */
    OSC_IB_LANDED,    /* an accumulate whose operand lies in the borrowed area */
    OSC_IB_LOCK,
    OSC_IB_OVERTAKE, /* `op` says how often the wait of the sender's shared request has doubled */
    OSC_IB_UNLOCK,
    OSC_IB_POST,
    OSC_IB_COMPLETE,
    /* Answers, which wait for one of the origin's MPI threads. */
    OSC_IB_REPLY, /* the fetched bytes follow */
    OSC_IB_GRANT,
} mca_osc_ib_kind_t;

enum {
    OSC_IB_WANTS_REPLY = 1 << 0,
    OSC_IB_FETCHES = 1 << 1,      /* asks for a reply that holds the old contents */
    OSC_IB_EXCLUSIVE = 1 << 2,    /* of a lock */
    OSC_IB_OUT_OF_RANGE = 1 << 3, /* of a reply: a request since the last one was not carried out */
    OSC_IB_RETURNS = 1 << 4,      /* the borrowed area */
};

/* Any other operation is the Fortran handle of a predefined reduction. */
enum {
    OSC_IB_READ = 0xfd,  /* a get, or MPI_NO_OP: there is no operand */
    OSC_IB_WRITE = 0xfe, /* a put, or MPI_REPLACE */
    OSC_IB_SWAP = 0xff,  /* the operand is the new value, and then the one to compare with */
};

typedef struct {
    uint32_t window; /* the receiver's number for it */
    uint32_t rank;   /* the sender's */
    uint8_t kind, flags;
    uint8_t op, type; /* the type of a reduction is Open MPI's id of a predefined datatype */
    uint32_t run_count;
} mca_osc_ib_header_t;

/* `count` blocks of `length` bytes, each `stride` bytes after the one before. The offset is from
 * the window's base, which in a dynamic window is address 0. */
typedef struct {
    uint64_t offset;
    uint16_t length, count;
    int32_t stride;
} mca_osc_ib_run_t;

typedef struct {
    uint64_t start, end;
} mca_osc_ib_range_t;

typedef struct {
    uint64_t address;
    uint32_t keys[8], area, unused; /* the keys are a mca_btl_ib_keys_t */
} mca_osc_ib_loan_t;

typedef struct {
    uint64_t offset; /* in the window */
    uint32_t size;
    uint16_t area, half;
} mca_osc_ib_landed_t;

_Static_assert(16 == sizeof(mca_osc_ib_header_t) && 16 == sizeof(mca_osc_ib_run_t)
                   && 48 == sizeof(mca_osc_ib_loan_t) && 16 == sizeof(mca_osc_ib_landed_t),
               "wire layout");

static inline const mca_osc_ib_run_t *mca_osc_ib_runs_of(const mca_osc_ib_header_t *header)
{
    return (const mca_osc_ib_run_t *) (const void *) (header + 1);
}

static inline size_t mca_osc_ib_operand_size(uint8_t op, size_t size)
{
    return OSC_IB_READ == op ? 0 : OSC_IB_SWAP == op ? 2 * size : size;
}

/* The bytes from a run's lowest to its highest. Returns false if they wrap round. */
static inline bool mca_osc_ib_run_range(const mca_osc_ib_run_t *run, mca_osc_ib_range_t *range)
{
    int64_t reach = (int64_t) run->stride * (run->count - 1);
    return !__builtin_add_overflow(run->offset, reach < 0 ? reach : 0, &range->start)
           && !__builtin_add_overflow(run->offset, (reach > 0 ? reach : 0) + run->length,
                                      &range->end);
}

/* For an access of `length` bytes, header included. Returns how many bytes of the window it names,
 * or 0 if it is malformed or they are more than `most`. */
static inline size_t mca_osc_ib_access_size(const mca_osc_ib_header_t *header, size_t length,
                                            size_t most)
{
    size_t rest = length - sizeof(*header);
    if (header->run_count > rest / sizeof(mca_osc_ib_run_t)) {
        return 0;
    }
    uint64_t size = 0;
    for (uint32_t i = 0; i < header->run_count; ++i) {
        const mca_osc_ib_run_t *run = &mca_osc_ib_runs_of(header)[i];
        if (0 == run->length || 0 == run->count) {
            return 0;
        }
        size += (uint64_t) run->length * run->count;
    }
    rest -= header->run_count * sizeof(mca_osc_ib_run_t);
    return size <= most && rest == mca_osc_ib_operand_size(header->op, size) ? size : 0;
}

#endif
