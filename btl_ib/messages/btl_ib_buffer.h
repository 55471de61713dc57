/* Send buffers. Each holds one outgoing packet, and starts with the message that callers see.
 * A packet is posted from a pinned buffer. A message that has to wait may do so in an unpinned one.
 */
#ifndef MCA_BTL_IB_BUFFER_H
#define MCA_BTL_IB_BUFFER_H

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/messages/btl_ib_packet.h"

/* The longest packet in a small buffer. Every buffer has further room for a ring record's end. */
enum {
    BTL_IB_SMALL_BUFFER = 368
};

typedef struct mca_btl_ib_buffer {
    mca_btl_ib_message_t message;
    struct mca_btl_ib_buffer *next; /* free, in a backlog, or retained */
    struct mca_btl_ib_pool *pool; /* NULL for a large unpinned one, which has a malloc to itself */
    const mca_btl_ib_region_t *region; /* NULL unless pinned */
    uint32_t length, seq;              /* of the packet */
    uint8_t holders;                   /* the caller until it frees it, and replay until the ACK */
    bool needs_copy;                   /* it cannot be posted as it is */
    bool dispensable;                  /* set while it is in a backlog */
    uint16_t batched, batched_bytes;   /* of a batch: its messages, and their sizes in all */
} mca_btl_ib_buffer_t;

typedef struct mca_btl_ib_pool {
    mca_btl_ib_buffer_t *free;
    unsigned in_use;
    unsigned budget; /* past it messages wait unpinned, and ACKs are urged; 0 if not pinned */
    size_t stride;
    struct mca_btl_ib_chunk *chunks;
} mca_btl_ib_pool_t;

typedef struct {
    mca_btl_ib_buffer_t *head, **tail;
} mca_btl_ib_buffer_queue_t;

/* Of small buffers, and of buffers as large as a receive buffer. */
extern __attribute__((visibility("hidden"))) mca_btl_ib_pool_t mca_btl_ib_pinned_pools[2];

/* Nothing is allocated or pinned before the first message. */
void mca_btl_ib_buffers_open(void);
void mca_btl_ib_buffers_close(void);
BTL_IB_COLD bool mca_btl_ib_pool_grow(mca_btl_ib_pool_t *pool);
/* NULL, and a fault, if the process is out of memory. */
mca_btl_ib_buffer_t *mca_btl_ib_buffer_take_unpinned(size_t length);

static inline mca_btl_ib_header_t *mca_btl_ib_header_of(const mca_btl_ib_buffer_t *buffer)
{
    return (mca_btl_ib_header_t *) (void *) buffer->message.data - 1;
}

static inline mca_btl_ib_pool_t *mca_btl_ib_pinned_pool_for(size_t length)
{
    return &mca_btl_ib_pinned_pools[length > BTL_IB_SMALL_BUFFER];
}

/* NULL if the pool cannot grow. */
BTL_IB_INLINE mca_btl_ib_buffer_t *mca_btl_ib_buffer_take(mca_btl_ib_pool_t *pool)
{
    if (OPAL_UNLIKELY(NULL == pool->free) && !mca_btl_ib_pool_grow(pool)) {
        return NULL;
    }
    mca_btl_ib_buffer_t *buffer = pool->free;
    pool->free = buffer->next;
    ++pool->in_use;
    buffer->holders = 1;
    return buffer;
}

BTL_IB_INLINE void mca_btl_ib_buffer_release(mca_btl_ib_buffer_t *buffer)
{
    mca_btl_ib_pool_t *pool = buffer->pool;
    if (0 != --buffer->holders) {
        return;
    }
    if (OPAL_UNLIKELY(NULL == pool)) {
        free(buffer);
        return;
    }
    --pool->in_use;
    buffer->next = pool->free;
    pool->free = buffer;
}

static inline void mca_btl_ib_buffer_push(mca_btl_ib_buffer_queue_t *queue,
                                          mca_btl_ib_buffer_t *buffer)
{
    buffer->next = NULL;
    *queue->tail = buffer;
    queue->tail = &buffer->next;
}

static inline mca_btl_ib_buffer_t *mca_btl_ib_buffer_pop(mca_btl_ib_buffer_queue_t *queue)
{
    mca_btl_ib_buffer_t *buffer = queue->head;
    queue->head = buffer->next;
    if (NULL == queue->head) {
        queue->tail = &queue->head;
    }
    return buffer;
}

#endif
