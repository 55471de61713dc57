/* A place in a buffer that a datatype describes. It moves through the buffer block by block. */
#ifndef MCA_OSC_IB_CURSOR_H
#define MCA_OSC_IB_CURSOR_H

#include "osc_ib/osc_ib.h"

#include "ompi/datatype/ompi_datatype.h"

#include <string.h>

typedef struct {
    uintptr_t at;
    size_t left;                      /* of the current block */
    struct mca_osc_ib_blocks *blocks; /* those to come; NULL in a contiguous buffer */
} mca_osc_ib_cursor_t;

/* The arguments of an MPI call for one buffer. A target's has its offset for an address. */
typedef struct {
    uintptr_t address;
    size_t count;
    ompi_datatype_t *type;
} mca_osc_ib_buffer_t;

static inline size_t mca_osc_ib_size_of(const mca_osc_ib_buffer_t *buffer)
{
    return buffer->count * buffer->type->super.size;
}

static inline bool mca_osc_ib_is_contiguous(const mca_osc_ib_buffer_t *buffer)
{
    unsigned flags = buffer->type->super.flags;
    return (flags & OPAL_DATATYPE_FLAG_NO_GAPS)
           || ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && 1 == buffer->count);
}

/* The first byte of a contiguous buffer. */
static inline uintptr_t mca_osc_ib_start_of(const mca_osc_ib_buffer_t *buffer)
{
    return buffer->address + (uintptr_t) buffer->type->super.true_lb;
}

/* The bytes from a buffer's lowest to its highest. Returns false if they wrap round. */
bool mca_osc_ib_span_of(const mca_osc_ib_buffer_t *buffer, uintptr_t *start, uintptr_t *end);

struct mca_osc_ib_blocks *mca_osc_ib_blocks_open(const mca_osc_ib_buffer_t *buffer);
void mca_osc_ib_blocks_close(struct mca_osc_ib_blocks *blocks);
void mca_osc_ib_cursor_next_block(mca_osc_ib_cursor_t *cursor);
/* The mean length of the first few blocks. */
size_t mca_osc_ib_cursor_block_length(const mca_osc_ib_cursor_t *cursor);

/* The buffer must not be empty. The program may free the datatype while the cursor is open. */
static inline mca_osc_ib_cursor_t mca_osc_ib_cursor_open(const mca_osc_ib_buffer_t *buffer)
{
    if (OPAL_LIKELY(mca_osc_ib_is_contiguous(buffer))) {
        return (mca_osc_ib_cursor_t){mca_osc_ib_start_of(buffer), mca_osc_ib_size_of(buffer), NULL};
    }
    return (mca_osc_ib_cursor_t){.blocks = mca_osc_ib_blocks_open(buffer)};
}

static inline void mca_osc_ib_cursor_close(const mca_osc_ib_cursor_t *cursor)
{
    if (OPAL_UNLIKELY(NULL != cursor->blocks)) {
        mca_osc_ib_blocks_close(cursor->blocks);
    }
}

/* How many contiguous bytes lie at `cursor->at`, up to `most`. The buffer must have more. */
static inline size_t mca_osc_ib_cursor_peek(mca_osc_ib_cursor_t *cursor, size_t most)
{
    if (0 == cursor->left) {
        mca_osc_ib_cursor_next_block(cursor);
    }
    return cursor->left < most ? cursor->left : most;
}

/* Steps over bytes of the current block, and returns where they start. */
static inline void *mca_osc_ib_cursor_take(mca_osc_ib_cursor_t *cursor, size_t size)
{
    uintptr_t at = cursor->at;
    cursor->at += size;
    cursor->left -= size;
    return (void *) at;
}

static inline void mca_osc_ib_cursor_read(mca_osc_ib_cursor_t *cursor, char *to, size_t size)
{
    for (size_t length; size > 0; to += length, size -= length) {
        length = mca_osc_ib_cursor_peek(cursor, size);
        mca_btl_ib_copy_once(to, mca_osc_ib_cursor_take(cursor, length), length);
    }
}

static inline void mca_osc_ib_cursor_write(mca_osc_ib_cursor_t *cursor, const char *from,
                                           size_t size)
{
    for (size_t length; size > 0; from += length, size -= length) {
        length = mca_osc_ib_cursor_peek(cursor, size);
        mca_btl_ib_copy_once(mca_osc_ib_cursor_take(cursor, length), from, length);
    }
}

#endif
