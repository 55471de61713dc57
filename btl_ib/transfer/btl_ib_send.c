/* The sending half of the module table. A message goes at once if its peer has room, and
 * otherwise joins the backlog; either way it is complete only when the adapter has it. */
#include "btl_ib/transfer/btl_ib_post.h"

#include <sys/param.h>

/* ob1's word to a sender that its message was matched (ACK, PUT) or fetched (FIN, which alone has
 * an order). ob1 may never retry a refused one, and lets the receive complete while it still waits.
 */
static bool is_reply(uint8_t order, uint32_t flags)
{
    return (flags & MCA_BTL_DES_FLAGS_PRIORITY)
           && (MCA_BTL_NO_ORDER != order || (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK));
}

static bool may_refuse(const mca_btl_ib_endpoint_t *endpoint)
{
    return NULL != endpoint->waiting.head && mca_btl_ib_frags_glutted();
}

BTL_IB_INLINE mca_btl_ib_frag_t *take_descriptor(mca_btl_ib_endpoint_t *endpoint, size_t size,
                                                 uint8_t order, uint32_t flags)
{
    size_t length = sizeof(mca_btl_ib_header_t) + size;
    mca_btl_ib_pool_t *pool = mca_btl_ib_pool_for(mca_btl_ib_pinned, length);
    /* A small message that has to wait will be copied into a packed packet anyway. */
    bool pinned = pool->in_use < pool->budget && (endpoint->clear || length > BTL_IB_SMALL_FRAG);
    mca_btl_ib_frag_t *frag = pinned ? mca_btl_ib_frag_take(pool) : NULL;
    if (NULL == frag) {
        frag = mca_btl_ib_frag_take(mca_btl_ib_pool_for(mca_btl_ib_unpinned, length));
    }
    if (OPAL_UNLIKELY(NULL == frag)) {
        mca_btl_ib_out_of_memory();
    }
    frag->endpoint = endpoint;
    frag->is_reply = is_reply(order, flags);
    frag->segment.seg_len = size;
    frag->base.des_flags = flags;
    frag->base.des_cbfunc = NULL;
    return frag;
}

mca_btl_base_descriptor_t *mca_btl_ib_alloc(mca_btl_base_module_t *module,
                                            mca_btl_ib_endpoint_t *endpoint, uint8_t order,
                                            size_t size, uint32_t flags)
{
    (void) module;
    BTL_IB_LOCK();
    size_t buffer_size = MIN(endpoint->peer->buffer_size, mca_btl_ib_settings.buffer_size);
    /* Small messages are refused along with large ones, or they would overtake them. */
    bool refused = size > buffer_size - sizeof(mca_btl_ib_header_t)
                   || (may_refuse(endpoint) && !is_reply(order, flags));
    mca_btl_ib_frag_t *frag = refused ? NULL : take_descriptor(endpoint, size, order, flags);
    BTL_IB_UNLOCK();
    return (mca_btl_base_descriptor_t *) frag;
}

int mca_btl_ib_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor)
{
    (void) module;
    BTL_IB_LOCK();
    mca_btl_ib_frag_release((mca_btl_ib_frag_t *) descriptor);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}

/* Returns the bytes packed. */
static size_t pack(opal_convertor_t *convertor, void *to, size_t size)
{
    struct iovec space = {.iov_base = to, .iov_len = size};
    uint32_t count = 1;
    (void) opal_convertor_pack(convertor, &space, &count, &size);
    return size;
}

mca_btl_base_descriptor_t *mca_btl_ib_prepare_src(mca_btl_base_module_t *module,
                                                  mca_btl_ib_endpoint_t *endpoint,
                                                  opal_convertor_t *convertor, uint8_t order,
                                                  size_t reserve, size_t *size, uint32_t flags)
{
    size_t wanted = MIN(*size, module->btl_max_send_size - reserve);
    mca_btl_base_descriptor_t *descriptor
        = mca_btl_ib_alloc(module, endpoint, order, reserve + wanted, flags);
    if (OPAL_LIKELY(NULL != descriptor)) {
        mca_btl_base_segment_t *segment = descriptor->des_segments;
        *size = wanted > 0 ? pack(convertor, (char *) segment->seg_addr.pval + reserve, wanted) : 0;
        segment->seg_len = reserve + *size;
    }
    return descriptor;
}

BTL_IB_INLINE void post_alone(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_frag_t *frag, size_t size)
{
    mca_btl_ib_traffic_t *traffic = &endpoint->pipe->port->traffic;
    ++traffic->send_messages;
    traffic->send_bytes += size;
    mca_btl_ib_request_t request;
    mca_btl_ib_commit(endpoint, frag, &request);
    mca_btl_ib_post(endpoint, &request);
}

BTL_IB_INLINE void label(mca_btl_ib_frag_t *frag, uint8_t tag, size_t size)
{
    frag->length = sizeof(mca_btl_ib_header_t) + size;
    mca_btl_ib_frag_header(frag)->tag = tag;
    mca_btl_ib_frag_header(frag)->flags = 0;
}

/* Returns 1 if the descriptor is done with, and 0 if its callback will follow. */
static int submit(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_frag_t *frag, uint8_t tag)
{
    uint32_t flags = frag->base.des_flags;
    label(frag, tag, frag->segment.seg_len);
    if (!endpoint->clear) {
        bool first = NULL == endpoint->waiting.head;
        mca_btl_ib_frag_push(&endpoint->waiting, frag);
        endpoint->reply_waits |= frag->is_reply;
        if (frag->is_reply && !endpoint->gathering) {
            mca_btl_ib_flush(endpoint);
        }
        if (first && NULL == endpoint->pipe) {
            mca_btl_ib_endpoint_dial(endpoint, BTL_IB_LANE_MESSAGES, false);
        }
        mca_btl_ib_add_chore(endpoint);
        return 0;
    }
    if (!mca_btl_ib_has_room(endpoint) || NULL == mca_btl_ib_frag_registration(frag)
        || !(flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)) {
        mca_btl_ib_frag_push(&endpoint->waiting, frag);
        endpoint->reply_waits = frag->is_reply;
        mca_btl_ib_flush(endpoint);
        return 0;
    }
    bool call_back = flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
    if (call_back) {
        ++frag->holders;
        mca_btl_ib_descriptor_done(frag);
    }
    post_alone(endpoint, frag, frag->segment.seg_len);
    return !call_back;
}

int mca_btl_ib_send(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                    mca_btl_base_descriptor_t *descriptor, mca_btl_base_tag_t tag)
{
    (void) module;
    BTL_IB_LOCK();
    int done = submit(endpoint, (mca_btl_ib_frag_t *) descriptor, tag);
    BTL_IB_UNLOCK();
    return done;
}

void mca_btl_ib_send_control(mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_control_t *control)
{
    mca_btl_ib_frag_t *frag = take_descriptor(endpoint, sizeof(*control), MCA_BTL_NO_ORDER,
                                              MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    memcpy(frag->segment.seg_addr.pval, control, sizeof(*control));
    (void) submit(endpoint, frag, BTL_IB_TAG_CONTROL);
}

BTL_IB_INLINE void copy_payload(opal_convertor_t *convertor, char *to, size_t size)
{
    if (OPAL_UNLIKELY(opal_convertor_need_buffers(convertor))) {
        (void) pack(convertor, to, size);
        return;
    }
    void *from;
    opal_convertor_get_current_pointer(convertor, &from);
    mca_btl_ib_copy(to, from, size);
}

int mca_btl_ib_sendi_in_frag(mca_btl_ib_endpoint_t *endpoint, opal_convertor_t *convertor,
                             const void *header, size_t header_size, size_t payload_size,
                             uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                             mca_btl_base_descriptor_t **descriptor)
{
    size_t size = header_size + payload_size;
    mca_btl_ib_frag_t *frag;
    BTL_IB_LOCK();
    if (OPAL_UNLIKELY(!endpoint->clear || !mca_btl_ib_has_room(endpoint)
                      || NULL
                             == (frag = mca_btl_ib_take_carrier(
                                     endpoint, sizeof(mca_btl_ib_header_t) + size)))) {
        if (NULL != descriptor) {
            /* Control messages come without a convertor. */
            *descriptor
                = NULL != convertor && may_refuse(endpoint)
                      ? NULL
                      : (mca_btl_base_descriptor_t *) take_descriptor(endpoint, size, order, flags);
        }
        BTL_IB_UNLOCK();
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    char *message = frag->segment.seg_addr.pval;
    mca_btl_ib_copy(message, header, header_size);
    if (payload_size > 0) {
        copy_payload(convertor, message + header_size, payload_size);
    }
    label(frag, tag, size);
    post_alone(endpoint, frag, size);
    BTL_IB_UNLOCK();
    return OPAL_SUCCESS;
}
