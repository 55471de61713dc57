#include "osc_ib/osc_ib_cursor.h"

#include "opal/datatype/opal_convertor.h"

enum {
    BLOCKS_PER_BATCH = 128
};

struct mca_osc_ib_blocks {
    opal_convertor_t convertor;
    ompi_datatype_t *type;
    uint32_t next, count;
    size_t bytes;
    struct iovec batch[BLOCKS_PER_BATCH];
};

bool mca_osc_ib_span_of(const mca_osc_ib_buffer_t *buffer, uintptr_t *start, uintptr_t *end)
{
    const opal_datatype_t *type = &buffer->type->super;
    ptrdiff_t reach, low, high;
    return !__builtin_mul_overflow(buffer->count - 1, type->ub - type->lb, &reach)
           && !__builtin_add_overflow(type->true_lb, reach < 0 ? reach : 0, &low)
           && !__builtin_add_overflow(type->true_ub, reach > 0 ? reach : 0, &high)
           && !__builtin_add_overflow(buffer->address, low, start)
           && !__builtin_add_overflow(buffer->address, high, end);
}

static void read_batch(struct mca_osc_ib_blocks *blocks)
{
    blocks->next = 0;
    blocks->count = BLOCKS_PER_BATCH;
    (void) opal_convertor_raw(&blocks->convertor, blocks->batch, &blocks->count, &blocks->bytes);
}

struct mca_osc_ib_blocks *mca_osc_ib_blocks_open(const mca_osc_ib_buffer_t *buffer)
{
    struct mca_osc_ib_blocks *blocks = mca_btl_ib_check_allocation(malloc(sizeof(*blocks)));
    blocks->type = buffer->type;
    OMPI_DATATYPE_RETAIN(blocks->type);
    OBJ_CONSTRUCT(&blocks->convertor, opal_convertor_t);
    (void) opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer->type->super,
                                                    buffer->count, (void *) buffer->address, 0,
                                                    &blocks->convertor);
    read_batch(blocks);
    return blocks;
}

void mca_osc_ib_blocks_close(struct mca_osc_ib_blocks *blocks)
{
    OBJ_DESTRUCT(&blocks->convertor);
    OMPI_DATATYPE_RELEASE(blocks->type);
    free(blocks);
}

void mca_osc_ib_cursor_next_block(mca_osc_ib_cursor_t *cursor)
{
    struct mca_osc_ib_blocks *blocks = cursor->blocks;
    while (0 == cursor->left) {
        if (blocks->next == blocks->count) {
            read_batch(blocks);
        }
        cursor->at = (uintptr_t) blocks->batch[blocks->next].iov_base;
        cursor->left = blocks->batch[blocks->next++].iov_len;
    }
}

size_t mca_osc_ib_cursor_block_length(const mca_osc_ib_cursor_t *cursor)
{
    return NULL != cursor->blocks ? cursor->blocks->bytes / cursor->blocks->count : cursor->left;
}
