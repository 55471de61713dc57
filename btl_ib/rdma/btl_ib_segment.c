#include "btl_ib/rdma/btl_ib_segment.h"

#include "btl_ib/connect/btl_ib_fault.h"

#include <stdlib.h>

mca_btl_ib_segment_t *mca_btl_ib_free_segments;
unsigned mca_btl_ib_background_segments;

mca_btl_ib_segment_t *mca_btl_ib_segment_allocate(void)
{
    mca_btl_ib_segment_t *segment = malloc(sizeof(*segment));
    if (NULL == segment) {
        mca_btl_ib_fault_of_malloc();
    }
    return segment;
}

mca_btl_ib_segment_t *mca_btl_ib_segment_cut(mca_btl_ib_segment_t *segment, uint32_t length)
{
    mca_btl_ib_segment_t *front = mca_btl_ib_segment_new(
        &(mca_btl_ib_operation_t){NULL, segment->local, segment->region, segment->remote,
                                  &segment->keys, segment->completion},
        segment->opcode, 0, length);
    if (NULL != front) {
        segment->local = (char *) segment->local + length;
        segment->remote += length;
        segment->length -= length;
    }
    return front;
}

void mca_btl_ib_segments_close(void)
{
    while (NULL != mca_btl_ib_free_segments) {
        mca_btl_ib_segment_t *segment = mca_btl_ib_free_segments;
        mca_btl_ib_free_segments = segment->link.tqe_next;
        free(segment);
    }
}

void mca_btl_ib_segments_cancel(mca_btl_ib_segment_list_t *list)
{
    for (mca_btl_ib_segment_t *segment; NULL != (segment = TAILQ_FIRST(list));) {
        TAILQ_REMOVE(list, segment, link);
        segment->completion->failed = true;
        mca_btl_ib_segment_finish(segment);
    }
}
