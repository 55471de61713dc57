/* Completion queues. A small send travels in the receiver's CQ and reaches its buffer when the
 * completion is polled, which is as soon as a program may look. */
#include <stddef.h>

#include "model.h"

#define JUNK 0xa5

static bool is_receive(const struct completion *completion)
{
    return 0 != (completion->opcode & IBV_WC_RECV);
}

/* Copies all but the sequence number, which then publishes the entry. */
static void store(struct completion *entry, const struct completion *from, uint32_t position)
{
    size_t skipped = offsetof(struct completion, status);
    memmove((char *) entry + skipped, (const char *) from + skipped, sizeof(*entry) - skipped);
    atomic_store_explicit(&entry->sequence, position + 1, memory_order_release);
}

static void set_capacity(struct cq *cq, uint32_t capacity)
{
    struct completion_ring *ring = cq->ring;
    uint32_t mask = power_of_two(capacity) - 1;
    struct completion *entries = shared_alloc((mask + 1) * sizeof(*entries));
    for (uint32_t i = cq->consumed; i != ring->produced; i++) {
        store(&entries[i & mask], &cq->entries[i & cq->mask], i);
    }
    if (NULL != cq->entries) {
        shared_free(cq->entries, (cq->mask + 1) * sizeof(*entries));
    }
    cq->entries = entries;
    cq->mask = ring->mask = mask;
    ring->entries = shared_offset(entries);
    ring->capacity = capacity;
    cq->ibv.cqe = (int) capacity;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    LOCKED;
    if (cqe < 1 || (uint32_t) cqe > adapter_of(context)->max_cqe || 0 != comp_vector) {
        return fail_with(EINVAL);
    }
    size_t pinned = cq_bytes(adapter_of(context), cqe);
    struct cq *cq = object_create(OBJECT_CQ, sizeof(*cq), context, pinned);
    if (NULL == cq) {
        return NULL;
    }
    cq->ibv = (struct ibv_cq){.context = context,
                              .channel = channel,
                              .cq_context = cq_context,
                              .handle = object_of(cq)->handle};
    cq->ring = shared_alloc(sizeof(*cq->ring));
    cq->staging = shared_alloc(STAGING_SIZE);
    shared_lock_init(&cq->ring->producer_lock);
    cq->ring->staging = shared_offset(cq->staging);
    cq->ring->process = model.process;
    cq->ring->handle = cq->ibv.handle;
    set_capacity(cq, cqe);
    if (NULL != channel) {
        channel->refcnt++;
    }
    object_of(context)->users++;
    return &cq->ibv;
}

/* bnxt_re frees the queue's memory when the kernel refuses to resize it. */
static void check_intact(const struct cq *cq, const char *use)
{
    if (cq->refused && adapter_of(cq->ibv.context)->fragile_resize) {
        broken_rule("cq-freed", "a CQ %s after a refused resize has freed it", use);
    }
}

static int kernel_resize(struct cq *cq, uint32_t capacity)
{
    const struct adapter *adapter = adapter_of(cq->ibv.context);
    if (!adapter->resize_cq) {
        return EOPNOTSUPP;
    }
    model.counts.allocations++;
    if (NULL != fault_fires(FAULT_REFUSE, "resize", adapter, 0)
        || !object_relock(cq, cq_bytes(adapter, capacity))) {
        return ENOMEM;
    }
    /* The provider holds the queue's lock meanwhile. */
    sleep_for(fault_delay("resize", cq->ibv.context, 0));
    shared_lock(&cq->ring->producer_lock);
    bool fits = capacity >= cq->ring->produced - cq->consumed;
    if (fits) {
        set_capacity(cq, capacity);
    }
    shared_unlock(&cq->ring->producer_lock);
    return fits ? 0 : EINVAL;
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    LOCKED;
    struct cq *self = (struct cq *) cq;
    const struct adapter *adapter = adapter_of(cq->context);
    if (!adapter->resize_cq && !adapter->fragile_resize) {
        return errno = EOPNOTSUPP;
    }
    if (cqe < 1 || (uint32_t) cqe > adapter->max_cqe) {
        return errno = EINVAL;
    }
    check_intact(self, "is resized");
    int error = kernel_resize(self, cqe);
    bool in_use = 0 != object_of(cq)->users;
    trace("resize_cq entries=%d in_use=%d error=%d", cqe, in_use, error);
    self->refused = 0 != error;
    if (in_use) {
        check_intact(self, "has queue pairs");
        model.counts.resizes += 0 == error;
    }
    return 0 == error ? 0 : (errno = error);
}

static void destroy(struct cq *cq)
{
    if (NULL != cq->ibv.channel) {
        channel_forget(cq);
    }
    pthread_mutex_destroy(&cq->ring->producer_lock);
    shared_free(cq->entries, (cq->mask + 1) * sizeof(struct completion));
    shared_free((void *) cq->staging, STAGING_SIZE);
    shared_free(cq->ring, sizeof(*cq->ring));
    object_of(cq->ibv.context)->users--;
    object_destroy(cq);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    LOCKED;
    if (0 != object_of(cq)->users) {
        return errno = EBUSY;
    }
    check_intact((struct cq *) cq, "is destroyed");
    destroy((struct cq *) cq);
    return 0;
}

/* A program cannot know that it may destroy a CQ after a refused resize, so to leave that to the
 * kernel is no leak. */
void cq_close_abandoned(const struct ibv_context *context)
{
    for (struct cq *cq = object_first(OBJECT_CQ), *next; NULL != cq; cq = next) {
        next = object_next(cq);
        if (context == cq->ibv.context && cq->refused && 0 == object_of(cq)->users) {
            destroy(cq);
        }
    }
}

/* Room for the payload of `completion`, or NULL. The caller holds the producer lock. */
void *cq_stage(struct completion_ring *ring, struct completion *completion, uint32_t length)
{
    uint32_t size = roundup(length, 64), start = ring->staging_used;
    if (start % STAGING_SIZE + size > STAGING_SIZE) {
        start += STAGING_SIZE - start % STAGING_SIZE;
    }
    if (start + size - ring->staging_freed_seen > STAGING_SIZE) {
        ring->staging_freed_seen = ring->staging_freed;
        if (start + size - ring->staging_freed_seen > STAGING_SIZE) {
            return NULL;
        }
    }
    ring->staging_used = start + size;
    completion->staged = length;
    return shared_at(ring->staging + start % STAGING_SIZE);
}

void cq_push_locked(struct completion_ring *ring, struct completion *completion, bool solicited)
{
    if (ring->produced - ring->consumed_seen >= ring->capacity) {
        ring->consumed_seen = ring->consumed;
        if (ring->produced - ring->consumed_seen >= ring->capacity) {
            broken_rule("cq-overrun", "a CQ of %u entries on %s is full", ring->capacity,
                        fabric->processes[ring->process].host);
        }
    }
    completion->staging_end = ring->staging_used;
    struct completion *entries = shared_at(ring->entries);
    store(&entries[ring->produced & ring->mask], completion, ring->produced);
    ring->produced++;
    if (ring->armed
        && (!ring->solicited_only || solicited || IBV_WC_SUCCESS != completion->status)) {
        ring->armed = false;
        mail_send(ring->process, &(struct mail){.type = MAIL_CQ_EVENT, .handle = ring->handle});
    }
}

void cq_push(struct ibv_cq *cq, struct completion *completion)
{
    struct completion_ring *ring = ((struct cq *) cq)->ring;
    shared_lock(&ring->producer_lock);
    cq_push_locked(ring, completion, false);
    shared_unlock(&ring->producer_lock);
}

static void unstage(const struct cq *cq, const struct completion *completion)
{
    if (0 != completion->staged) {
        uint32_t start = completion->staging_end - roundup(completion->staged, 64);
        memcpy(pointer(completion->target), cq->staging + start % STAGING_SIZE, completion->staged);
    }
}

/* When a QP is destroyed or reset, some adapters discard its completions and others keep them. */
void cq_forget_qp(struct ibv_cq *cq, struct qp *qp)
{
    struct cq *self = (struct cq *) cq;
    shared_lock(&self->ring->producer_lock);
    uint32_t kept = self->ring->produced;
    for (uint32_t i = kept; i != self->consumed; i--) {
        struct completion *entry = &self->entries[(i - 1) & self->mask];
        if (qp == entry->qp) {
            qp->receives->freed += is_receive(entry);
            if (!adapter_of(cq->context)->keep_completions) {
                continue;
            }
            unstage(self, entry);
            entry->staged = 0;
            entry->qp = NULL;
        }
        kept--;
        store(&self->entries[kept & self->mask], entry, kept);
    }
    self->ring->consumed = self->consumed = kept;
    shared_unlock(&self->ring->producer_lock);
}

static const struct completion *next_completion(const struct cq *cq)
{
    uint32_t position = cq->consumed;
    const struct completion *entry = &cq->entries[position & cq->mask];
    return position + 1 == entry->sequence ? entry : NULL;
}

static void consume(struct cq *cq, const struct completion *entry, struct ibv_wc *wc)
{
    unstage(cq, entry);
    if (IBV_WC_SUCCESS == entry->status) {
        *wc = (struct ibv_wc){.opcode = entry->opcode,
                              .byte_len = entry->byte_len,
                              .imm_data = entry->immediate,
                              .src_qp = entry->src_qp,
                              .wc_flags = entry->flags,
                              .slid = entry->slid,
                              .sl = entry->sl};
    } else {
        memset(wc, JUNK, sizeof(*wc));
        wc->vendor_err = 0;
    }
    wc->wr_id = entry->wr_id;
    wc->status = entry->status;
    wc->qp_num = entry->qp_num;
    if (NULL != entry->qp && is_receive(entry)) {
        entry->qp->receives->freed++;
    } else if (NULL != entry->qp) {
        entry->qp->freed = MAX(entry->qp->freed, entry->target);
    }
    uint32_t consumed = cq->consumed + 1;
    atomic_store_explicit(&cq->ring->staging_freed, entry->staging_end, memory_order_release);
    atomic_store_explicit(&cq->ring->consumed, consumed, memory_order_release);
    atomic_store_explicit(&cq->consumed, consumed, memory_order_release);
}

int cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
    struct cq *self = (struct cq *) cq;
    bool due = NEVER != model.next_due && now() >= model.next_due;
    if (!due && !model.self->wants_alias && NULL == next_completion(self)) {
        return 0;
    }
    LOCKED;
    if (due) {
        adapter_run_due();
    }
    if (model.self->wants_alias) {
        alias_busy_regions();
    }
    int polled = 0;
    for (const struct completion *entry;
         polled < count && NULL != (entry = next_completion(self));) {
        consume(self, entry, &wcs[polled++]);
    }
    model.counts.completions += polled;
    return polled;
}

int cq_request_notify(struct ibv_cq *cq, int solicited_only)
{
    if (solicited_only && !adapter_of(cq->context)->solicited) {
        return -EOPNOTSUPP;
    }
    struct completion_ring *ring = ((struct cq *) cq)->ring;
    shared_lock(&ring->producer_lock);
    ring->solicited_only = solicited_only && (!ring->armed || ring->solicited_only);
    ring->armed = true;
    shared_unlock(&ring->producer_lock);
    return 0;
}
