/* The shortest way out. A small message for a peer's ring is built as a draft, in the place that
 * its number gives it, and stays there until acknowledged: no buffer is taken, queued or released.
 */
#include "btl_ib/transfer/btl_ib_post.h"

/* Drafts are never signalled. When a signal is due, the message goes in a frag. */
BTL_IB_INLINE bool has_room_for_draft(const mca_btl_ib_endpoint_t *endpoint, size_t length)
{
    uint32_t in_flight = endpoint->next_seq - endpoint->delivered;
    return length <= endpoint->draft_limit && endpoint->clear
           && in_flight < BTL_IB_IN_FLIGHT / 2 - 1
           && endpoint->next_seq - endpoint->acked < BTL_IB_WINDOW && endpoint->queue_room > 0
           && (uint16_t) (endpoint->unsignalled + 1) < endpoint->signal_every;
}

BTL_IB_INLINE void count(mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    mca_btl_ib_traffic_t *traffic = &endpoint->pipe->port->traffic;
    ++traffic->send_messages;
    ++traffic->work_requests;
    traffic->send_bytes += size;
    --endpoint->queue_room;
    ++endpoint->unsignalled;
}

int mca_btl_ib_sendi(mca_btl_base_module_t *module, mca_btl_ib_endpoint_t *endpoint,
                     opal_convertor_t *convertor, void *header, size_t header_size,
                     size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                     mca_btl_base_descriptor_t **descriptor)
{
    (void) module;
    size_t length = sizeof(mca_btl_ib_header_t) + header_size + payload_size;
    if (OPAL_UNLIKELY(opal_using_threads() || !has_room_for_draft(endpoint, length)
                      || (payload_size > 0 && opal_convertor_need_buffers(convertor)))) {
        return mca_btl_ib_sendi_in_frag(endpoint, convertor, header, header_size, payload_size,
                                        order, flags, tag, descriptor);
    }
    count(endpoint, header_size + payload_size);
    mca_btl_ib_drafts_t *drafts = endpoint->drafts;
    uint32_t seq = endpoint->next_seq++;
    char *packet = drafts->records[seq % BTL_IB_WINDOW];
    drafts->lengths[seq % BTL_IB_WINDOW] = length;

    mca_btl_ib_header_t *ours = (void *) packet;
    ours->seq = (uint16_t) seq;
    ours->tag = tag;
    ours->flags = 0;
    mca_btl_ib_acknowledge_in(endpoint, ours);
    mca_btl_ib_copy((char *) (ours + 1), header, header_size);
    if (payload_size > 0) {
        void *payload;
        opal_convertor_get_current_pointer(convertor, &payload);
        mca_btl_ib_copy((char *) (ours + 1) + header_size, payload, payload_size);
    }

    size_t size = mca_btl_ib_ring_record_seal(packet, (mca_btl_ib_stamp_t){length, seq},
                                              endpoint->ring_checked);
    drafts->request.sge.addr = (uintptr_t) packet;
    drafts->request.sge.length = size;
    drafts->request.wr.wr.rdma.remote_addr = mca_btl_ib_ring_place(endpoint, seq, size);
    mca_btl_ib_post(endpoint, &drafts->request);
    return OPAL_SUCCESS;
}

bool mca_btl_ib_retain_drafts(mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_frag_t **at = &endpoint->retained.head;
    for (uint32_t seq = endpoint->acked; seq != endpoint->next_seq; ++seq, at = &(*at)->next) {
        if (NULL != *at && seq == (*at)->seq) {
            continue;
        }
        size_t length = endpoint->drafts->lengths[seq % BTL_IB_WINDOW];
        mca_btl_ib_frag_t *frag
            = mca_btl_ib_frag_take(mca_btl_ib_pool_for(mca_btl_ib_pinned, length));
        if (NULL == frag) {
            return false;
        }
        memcpy(mca_btl_ib_frag_header(frag), endpoint->drafts->records[seq % BTL_IB_WINDOW],
               length);
        frag->length = length;
        frag->seq = seq;
        frag->next = *at;
        *at = frag;
        if (NULL == frag->next) {
            endpoint->retained.tail = &frag->next;
        }
    }
    return true;
}
