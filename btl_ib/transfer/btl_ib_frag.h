/* A frag is a buffer for one outgoing packet, and also the descriptor that ob1 fills. */
#ifndef MCA_BTL_IB_FRAG_H
#define MCA_BTL_IB_FRAG_H

#include "btl_ib/fabric/btl_ib_memory.h"
#include "btl_ib/transfer/btl_ib_packet.h"

/* Holds all that ob1 sends inline. Every frag has further room for the end of a ring record. */
enum {
    BTL_IB_SMALL_FRAG = 368
};

typedef struct {
    opal_free_list_t list;
    unsigned in_use;
    unsigned budget; /* of pinned frags: past it messages wait unpinned, and acks are urged */
} mca_btl_ib_pool_t;

typedef struct mca_btl_ib_frag {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segment; /* the message, after the header */
    struct mca_btl_ib_frag *next;   /* waiting, or retained */
    struct mca_btl_ib_frag *next_done;
    mca_btl_ib_pool_t *pool;
    struct mca_btl_base_endpoint_t *endpoint;
    uint32_t length, seq; /* of the packet */
    bool is_reply;
    uint8_t holders; /* ob1 until its callback, and retention until the ack */
} mca_btl_ib_frag_t;

typedef struct {
    mca_btl_ib_frag_t *head, **tail;
} mca_btl_ib_frag_queue_t;

/* Each has a pool of small frags, and one of frags as large as a receive buffer. */
extern mca_btl_ib_pool_t mca_btl_ib_pinned[2], mca_btl_ib_unpinned[2];

void mca_btl_ib_frags_open(void);
void mca_btl_ib_frags_close(void);
/* Whether so much waits in unpinned frags that ob1 should keep further messages itself. */
bool mca_btl_ib_frags_glutted(void);

static inline mca_btl_ib_header_t *mca_btl_ib_frag_header(const mca_btl_ib_frag_t *frag)
{
    return frag->base.super.ptr;
}

/* NULL for an unpinned frag. */
static inline mca_btl_ib_region_t *mca_btl_ib_frag_registration(const mca_btl_ib_frag_t *frag)
{
    mca_btl_ib_registration_t *own = (mca_btl_ib_registration_t *) frag->base.super.registration;
    return NULL == own ? NULL : &own->region;
}

static inline mca_btl_ib_pool_t *mca_btl_ib_pool_for(mca_btl_ib_pool_t pools[2], size_t length)
{
    return length <= BTL_IB_SMALL_FRAG ? &pools[0] : &pools[1];
}

BTL_IB_INLINE mca_btl_ib_frag_t *mca_btl_ib_frag_take(mca_btl_ib_pool_t *pool)
{
    void *item = opal_lifo_pop_st(&pool->list.super);
    if (OPAL_UNLIKELY(NULL == item) && NULL == (item = opal_free_list_get_st(&pool->list))) {
        return NULL;
    }
    mca_btl_ib_frag_t *frag = item;
    frag->holders = 1;
    ++pool->in_use;
    return frag;
}

BTL_IB_INLINE void mca_btl_ib_frag_release(mca_btl_ib_frag_t *frag)
{
    if (0 == --frag->holders) {
        --frag->pool->in_use;
        opal_lifo_push_st(&frag->pool->list.super, &frag->base.super.super);
    }
}

static inline void mca_btl_ib_frag_push(mca_btl_ib_frag_queue_t *queue, mca_btl_ib_frag_t *frag)
{
    frag->next = NULL;
    *queue->tail = frag;
    queue->tail = &frag->next;
}

static inline mca_btl_ib_frag_t *mca_btl_ib_frag_pop(mca_btl_ib_frag_queue_t *queue)
{
    mca_btl_ib_frag_t *frag = queue->head;
    queue->head = frag->next;
    if (NULL == queue->head) {
        queue->tail = &queue->head;
    }
    return frag;
}

#endif
