#include "osc_ib/osc_ib_dynamic.h"

#include <errno.h>
#include <search.h>

typedef struct {
    mca_osc_ib_range_t range;
    mca_btl_ib_region_t *region;
} attachment_t;

/* Ranges that overlap count as equal. Those in the tree never do. */
static int compare(const void *one, const void *other)
{
    const mca_osc_ib_range_t *a = one, *b = other;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

static attachment_t *attachment_at(const mca_osc_ib_window_t *window, uint64_t address)
{
    const mca_osc_ib_range_t byte = {address, address + 1};
    attachment_t **node = tfind(&byte, &window->attachments, compare);
    return NULL != node ? *node : NULL;
}

static void free_attachment(void *memory)
{
    attachment_t *attachment = memory;
    if (NULL != attachment->region) {
        mca_osc_ib_core.deregister(attachment->region);
    }
    free(attachment);
}

int mca_osc_ib_attach(ompi_win_t *win, void *base, size_t size)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    if (!window->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    if (size > PTRDIFF_MAX) {
        return MPI_ERR_SIZE;
    }
    attachment_t *attachment = OSC_IB_NEW(attachment_t);
    attachment->range = (mca_osc_ib_range_t){(uintptr_t) base, (uint64_t) (uintptr_t) base + size};
    if (size >= OSC_IB_DYNAMIC_RDMA_FROM && mca_osc_ib_has_core() && window->size > 1
        && NULL == (attachment->region = mca_osc_ib_core.register_window(base, size))
        && ENOMEM == errno) {
        mca_osc_ib_core.tell_of_unpinned_window(size);
    }
    OSC_IB_LOCK();
    window->empty_attachments += 0 == size;
    attachment_t **node
        = size > 0 ? mca_btl_ib_check_allocation(tsearch(attachment, &window->attachments, compare))
                   : NULL;
    bool is_kept = NULL != node && attachment == *node;
    OSC_IB_UNLOCK();
    if (!is_kept) {
        free_attachment(attachment);
    }
    return is_kept || 0 == size ? OMPI_SUCCESS : MPI_ERR_RMA_ATTACH;
}

int mca_osc_ib_detach(ompi_win_t *win, const void *base)
{
    mca_osc_ib_window_t *window = mca_osc_ib_window_of(win);
    if (!window->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    OSC_IB_LOCK();
    attachment_t *attachment = attachment_at(window, (uintptr_t) base);
    if (NULL != attachment && (uintptr_t) base == attachment->range.start) {
        (void) tdelete(attachment, &window->attachments, compare);
        OSC_IB_UNLOCK();
        free_attachment(attachment);
        return OMPI_SUCCESS;
    }
    bool was_empty = window->empty_attachments > 0;
    window->empty_attachments -= was_empty;
    OSC_IB_UNLOCK();
    return was_empty ? OMPI_SUCCESS : MPI_ERR_BASE;
}

void mca_osc_ib_detach_all(mca_osc_ib_window_t *window)
{
    tdestroy(window->attachments, free_attachment);
    window->attachments = NULL;
}

static bool covers(const mca_osc_ib_window_t *window, mca_osc_ib_range_t range)
{
    for (const attachment_t *next; range.start < range.end; range.start = next->range.end) {
        if (NULL == (next = attachment_at(window, range.start))) {
            return false;
        }
    }
    return true;
}

static bool is_run_attached(const mca_osc_ib_window_t *window, const mca_osc_ib_run_t *run)
{
    mca_osc_ib_range_t range;
    if (!mca_osc_ib_run_range(run, &range)) {
        return false;
    }
    const attachment_t *first = attachment_at(window, range.start);
    if (NULL == first || range.end <= first->range.end) {
        return NULL != first;
    }
    /* The gaps between its blocks need not be attached. */
    uint64_t at = run->offset;
    for (unsigned i = 0; i < run->count; ++i, at += run->stride) {
        if (!covers(window, (mca_osc_ib_range_t){at, at + run->length})) {
            return false;
        }
    }
    return true;
}

bool mca_osc_ib_is_attached(const mca_osc_ib_window_t *window, const mca_osc_ib_run_t *runs,
                            unsigned count)
{
    while (count > 0 && is_run_attached(window, &runs[count - 1])) {
        --count;
    }
    return 0 == count;
}

const mca_btl_ib_keys_t *mca_osc_ib_keys_for(const mca_osc_ib_window_t *window,
                                             mca_osc_ib_range_t range)
{
    const attachment_t *attachment
        = range.start < range.end ? attachment_at(window, range.start) : NULL;
    return NULL != attachment && NULL != attachment->region && range.end <= attachment->range.end
               ? &attachment->region->keys
               : NULL;
}
