#include "btl_ib/btl/btl_ib_descriptor.h"

#include <sys/param.h>

enum {
    LONGEST_BACKLOG = 32 << 20
};

typedef struct {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segment;
    mca_btl_ib_endpoint_t *endpoint;
    bool is_reply;
} descriptor_t;

_Static_assert(sizeof(descriptor_t) <= sizeof(((mca_btl_ib_message_t *) NULL)->user),
               "a message has room for its descriptor");

static mca_btl_ib_message_t *message_of(mca_btl_base_descriptor_t *descriptor)
{
    return (void *) ((char *) descriptor - offsetof(mca_btl_ib_message_t, user));
}

/* ob1's word to a sender that its message was matched (ACK, PUT) or fetched (FIN, which alone has
 * an order). ob1 lets the receive complete while such a reply still waits. */
static bool is_reply(uint8_t order, uint32_t flags)
{
    return (flags & MCA_BTL_DES_FLAGS_PRIORITY)
           && (MCA_BTL_NO_ORDER != order || (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK));
}

static void on_sent(mca_btl_ib_completion_t *completion)
{
    mca_btl_ib_message_t *message = (mca_btl_ib_message_t *) completion;
    descriptor_t *descriptor = (void *) message->user;
    bool ours = descriptor->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    /* ob1 is never told of a failure. ULFM fails the requests of a lost peer by itself, and a
     * callback for one of those ends the job. A reply's callback touches no request. */
    bool tell = !completion->failed || descriptor->is_reply;
    if (tell && NULL != descriptor->base.des_cbfunc && !mca_btl_ib_finalizing) {
        BTL_IB_UNLOCK();
        descriptor->base.des_cbfunc(&mca_btl_ib_module, mca_btl_ib_to_btl(descriptor->endpoint),
                                    &descriptor->base, OPAL_SUCCESS);
        BTL_IB_LOCK();
    }
    if (ours) {
        mca_btl_ib_message_free(message);
    }
}

mca_btl_base_descriptor_t *mca_btl_ib_descriptor_new(mca_btl_ib_endpoint_t *endpoint, uint8_t order,
                                                     size_t size, uint32_t flags)
{
    mca_btl_ib_message_t *message = mca_btl_ib_message_alloc(endpoint, size);
    if (OPAL_UNLIKELY(NULL == message)) {
        return NULL;
    }
    descriptor_t *descriptor = (void *) message->user;
    message->completion.done = on_sent;
    descriptor->segment.seg_addr.lval = 0;
    descriptor->segment.seg_addr.pval = message->data;
    descriptor->segment.seg_len = size;
    descriptor->endpoint = endpoint;
    descriptor->is_reply = is_reply(order, flags);
    descriptor->base.des_segments = &descriptor->segment;
    descriptor->base.des_segment_count = 1;
    descriptor->base.des_flags = flags;
    descriptor->base.des_cbfunc = NULL;
    descriptor->base.order = MCA_BTL_NO_ORDER;
    return &descriptor->base;
}

mca_btl_base_descriptor_t *mca_btl_ib_alloc(mca_btl_base_module_t *module,
                                            mca_btl_ib_btl_endpoint_t *endpoint, uint8_t order,
                                            size_t size, uint32_t flags)
{
    (void) module;
    BTL_IB_LOCK();
    mca_btl_base_descriptor_t *descriptor
        = mca_btl_ib_descriptor_new(mca_btl_ib_from_btl(endpoint), order, size, flags);
    BTL_IB_UNLOCK();
    return descriptor;
}

int mca_btl_ib_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor)
{
    (void) module;
    BTL_IB_LOCK();
    mca_btl_ib_message_free(message_of(descriptor));
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

/* The first fragment of a message, which has priority, is never refused: ob1 would go through all
 * refused ones in every progress call. It takes little memory to let it wait, since contiguous data
 * stays in the program's buffer meanwhile. Later fragments are refused when too much waits, because
 * ob1 offers a whole message at once, and stops at the first refusal. */
mca_btl_base_descriptor_t *mca_btl_ib_prepare_src(mca_btl_base_module_t *module,
                                                  mca_btl_ib_btl_endpoint_t *btl_endpoint,
                                                  opal_convertor_t *convertor, uint8_t order,
                                                  size_t reserve, size_t *size, uint32_t flags)
{
    mca_btl_ib_endpoint_t *endpoint = mca_btl_ib_from_btl(btl_endpoint);
    size_t wanted = MIN(*size, module->btl_max_send_size - reserve);
    BTL_IB_LOCK();
    bool waits = mca_btl_ib_would_wait(endpoint);
    bool refused = waits && !(flags & MCA_BTL_DES_FLAGS_PRIORITY)
                   && mca_btl_ib_backlog_bytes(endpoint) > 0
                   && mca_btl_ib_backlog_bytes(NULL) > LONGEST_BACKLOG;
    bool is_plain = wanted >= BTL_IB_SHORTEST_TAIL && mca_btl_ib_is_plain(convertor);
    bool by_reference = waits && is_plain;
    mca_btl_base_descriptor_t *descriptor
        = refused ? NULL
                  : mca_btl_ib_descriptor_new(endpoint, order,
                                              reserve + (by_reference ? 0 : wanted), flags);
    BTL_IB_UNLOCK();
    if (OPAL_UNLIKELY(NULL == descriptor)) {
        return NULL;
    }
    mca_btl_ib_message_t *message = message_of(descriptor);
    void *data = is_plain ? NULL : message->data + reserve;
    *size = wanted > 0 ? mca_btl_ib_pack(convertor, &data, wanted) : 0;
    if (by_reference) {
        message->tail = data;
        message->tail_size = *size;
    } else if (is_plain) {
        mca_btl_ib_copy(message->data + reserve, data, *size);
    }
    descriptor->des_segments->seg_len = reserve + *size;
    return descriptor;
}

static unsigned send_flags(const descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    unsigned flags = descriptor->is_reply ? BTL_IB_URGENT : 0;
    if (!(descriptor->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)) {
        flags |= BTL_IB_REUSABLE;
    }
    /* ob1 sends this reply even to a peer that has finalized. */
    if (OPAL_UNLIKELY(BTL_IB_OB1_TAG_CID == tag)
        && descriptor->segment.seg_len <= BTL_IB_OB1_BARE_CID_SIZE) {
        flags |= BTL_IB_DISPENSABLE;
    }
    return flags;
}

/* Returns 1 if the descriptor is done with, and 0 if its callback will follow. */
int mca_btl_ib_send_descriptor(mca_btl_base_module_t *module, mca_btl_ib_btl_endpoint_t *endpoint,
                               mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    (void) module;
    mca_btl_ib_message_t *message = message_of(descriptor);
    uint32_t flags = descriptor->des_flags;
    message->size = descriptor->des_segments->seg_len - message->tail_size;
    BTL_IB_LOCK();
    bool done = mca_btl_ib_send(mca_btl_ib_from_btl(endpoint), message, tag,
                                send_flags((descriptor_t *) descriptor, tag));
    if (done && (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK)) {
        mca_btl_ib_complete(&message->completion);
        done = false;
    } else if (done) {
        mca_btl_ib_message_free(message);
    }
    BTL_IB_UNLOCK();
    return done;
}
