/* These are not OPAL's free lists, which the service thread must not use. */
#include "btl_ib/messages/btl_ib_buffer.h"

#include "btl_ib/connect/btl_ib_fault.h"
#include "btl_ib/memory/btl_ib_slab.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    CACHE_LINE = 64,
    SMALL_BUDGET = 1024,
    LARGE_BUDGET_BYTES = 1 << 20,
    CHUNK_BYTES = 64 << 10,
};

/* The bytes of unpinned buffers follow in the same allocation. */
typedef struct mca_btl_ib_chunk {
    struct mca_btl_ib_chunk *next;
    mca_btl_ib_slab_t slab;
    mca_btl_ib_buffer_t buffers[];
} chunk_t;

mca_btl_ib_pool_t mca_btl_ib_pinned_pools[2];
static mca_btl_ib_pool_t unpinned_pool;

static mca_btl_ib_pool_t pool_of(size_t length, unsigned budget)
{
    return (mca_btl_ib_pool_t){
        .budget = budget, .stride = roundup(mca_btl_ib_ring_record_size(length, true), CACHE_LINE)};
}

void mca_btl_ib_buffers_open(void)
{
    size_t large = mca_btl_ib_settings.buffer_size;
    /* Each adapter pins them and the pools never shrink, so under a low limit leave room. */
    size_t bytes
        = MIN(LARGE_BUDGET_BYTES, mca_btl_ib_pinning_limit() / 8 / mca_btl_ib_active_devices());
    mca_btl_ib_pinned_pools[0] = pool_of(BTL_IB_SMALL_BUFFER, SMALL_BUDGET);
    mca_btl_ib_pinned_pools[1] = pool_of(large, MAX(bytes / large, BTL_IB_SEND_WINDOW / 2));
    unpinned_pool = pool_of(BTL_IB_SMALL_BUFFER, 0);
}

static void close_pool(mca_btl_ib_pool_t *pool)
{
    while (NULL != pool->chunks) {
        chunk_t *chunk = pool->chunks;
        pool->chunks = chunk->next;
        mca_btl_ib_slab_destroy(&chunk->slab);
        free(chunk);
    }
}

void mca_btl_ib_buffers_close(void)
{
    close_pool(&mca_btl_ib_pinned_pools[0]);
    close_pool(&mca_btl_ib_pinned_pools[1]);
    close_pool(&unpinned_pool);
}

/* Nothing can be sent without a pool's first chunk, so only the later ones ask the budget. */
static bool pin_chunk(const mca_btl_ib_pool_t *pool, chunk_t *chunk, size_t bytes)
{
    mca_btl_ib_cause_t cause;
    return (NULL == pool->chunks
            || mca_btl_ib_find_room_for_buffers(bytes * mca_btl_ib_active_devices()))
           && 0 == mca_btl_ib_slab_create(&chunk->slab, bytes, BTL_IB_SLAB_LOCAL, &cause);
}

bool mca_btl_ib_pool_grow(mca_btl_ib_pool_t *pool)
{
    bool pinned = 0 != pool->budget;
    size_t count = howmany(CHUNK_BYTES, pool->stride), bytes = count * pool->stride;
    chunk_t *chunk
        = calloc(1, sizeof(*chunk) + count * sizeof(*chunk->buffers) + (pinned ? 0 : bytes));
    if (NULL == chunk || (pinned && !pin_chunk(pool, chunk, bytes))) {
        free(chunk);
        return false;
    }
    char *base = pinned ? chunk->slab.base : (char *) &chunk->buffers[count];
    for (size_t i = count; i-- > 0;) {
        mca_btl_ib_buffer_t *buffer = &chunk->buffers[i];
        buffer->message.data = base + i * pool->stride + sizeof(mca_btl_ib_header_t);
        buffer->pool = pool;
        buffer->region = pinned ? &chunk->slab.region : NULL;
        buffer->next = pool->free;
        pool->free = buffer;
    }
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    return true;
}

mca_btl_ib_buffer_t *mca_btl_ib_buffer_take_unpinned(size_t length)
{
    mca_btl_ib_buffer_t *buffer;
    if (length <= BTL_IB_SMALL_BUFFER) {
        buffer = mca_btl_ib_buffer_take(&unpinned_pool);
    } else if (NULL != (buffer = malloc(sizeof(*buffer) + length))) {
        *buffer = (mca_btl_ib_buffer_t){
            .message.data = (char *) (buffer + 1) + sizeof(mca_btl_ib_header_t), .holders = 1};
    }
    if (OPAL_UNLIKELY(NULL == buffer)) {
        mca_btl_ib_fault_of_malloc();
    }
    return buffer;
}

void mca_btl_ib_message_free(mca_btl_ib_message_t *message)
{
    mca_btl_ib_buffer_release((mca_btl_ib_buffer_t *) message);
}
