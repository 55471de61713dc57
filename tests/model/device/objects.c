/* The life of every verbs and rdma_cm object: refusal, locked memory, and a list per kind. */
#include <sys/resource.h>
#include <time.h>

#include "model.h"

#define ACKNOWLEDGE_SECONDS 3

const char *const object_names[OBJECT_KINDS]
    = {"context", "pd", "mr", "cq", "channel", "srq", "qp", "ah", "cm_channel", "cm_id"};

static LIST_HEAD(, object) objects[OBJECT_KINDS];
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

/* The model pins nothing, so an ordinary user's limit binds it only on request. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORT int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    const char *enforce = getenv("IBMODEL_MEMLOCK");
    if (RLIMIT_MEMLOCK == resource && (NULL == enforce || 0 != strcmp(enforce, "1"))) {
        *limit = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
        return 0;
    }
    return prlimit(0, resource, NULL, limit);
}

static bool exceeds_memlock(size_t more)
{
    struct rlimit limit;
    return 0 == getrlimit(RLIMIT_MEMLOCK, &limit)
           && model.counts.pinned + model.counts.queue_bytes + more > limit.rlim_cur;
}

static uint64_t *locked_total(enum object_kind kind)
{
    return OBJECT_MR == kind ? &model.counts.pinned : &model.counts.queue_bytes;
}

void *object_new(enum object_kind kind, size_t size)
{
    static uint32_t last_handle;
    struct object *object = allocate(sizeof(*object) + size);
    object->kind = kind;
    object->handle = ++last_handle;
    LIST_INSERT_HEAD(&objects[kind], object, link);
    return object + 1;
}

void *object_create(enum object_kind kind, size_t size, const struct ibv_context *context,
                    size_t locked_bytes)
{
    model.counts.allocations++;
    const struct adapter *adapter = NULL == context ? NULL : adapter_of(context);
    if (NULL != adapter && adapter->failed) {
        return fail_with(EIO);
    }
    if (NULL != fault_fires(FAULT_REFUSE, object_names[kind], adapter, 0)) {
        return fail_with(ENOMEM);
    }
    if (0 != locked_bytes && exceeds_memlock(locked_bytes)) {
        trace("%s of %zu bytes exceeds RLIMIT_MEMLOCK", object_names[kind], locked_bytes);
        return fail_with(ENOMEM);
    }
    void *body = object_new(kind, size);
    object_of(body)->locked_bytes = locked_bytes;
    *locked_total(kind) += locked_bytes;
    model.counts.pinned_peak = MAX(model.counts.pinned_peak, model.counts.pinned);
    model.counts.queue_bytes_peak = MAX(model.counts.queue_bytes_peak, model.counts.queue_bytes);
    return body;
}

/* The new memory is locked before the old is let go. */
bool object_relock(void *body, size_t locked_bytes)
{
    if (exceeds_memlock(locked_bytes)) {
        trace("a resize to %zu bytes exceeds RLIMIT_MEMLOCK", locked_bytes);
        return false;
    }
    uint64_t *total = &model.counts.queue_bytes;
    model.counts.queue_bytes_peak = MAX(model.counts.queue_bytes_peak, *total + locked_bytes);
    *total += locked_bytes - object_of(body)->locked_bytes;
    object_of(body)->locked_bytes = locked_bytes;
    return true;
}

void object_destroy(void *body)
{
    struct object *object = object_of(body);
    *locked_total(object->kind) -= object->locked_bytes;
    LIST_REMOVE(object, link);
    free(object);
}

void *object_first(enum object_kind kind)
{
    struct object *object = LIST_FIRST(&objects[kind]);
    return NULL == object ? NULL : object + 1;
}

void *object_next(const void *body)
{
    struct object *object = LIST_NEXT(object_of(body), link);
    return NULL == object ? NULL : object + 1;
}

void *object_find(enum object_kind kind, uint32_t handle)
{
    FOR_EACH(void, body, kind)
    {
        if (handle == object_of(body)->handle) {
            return body;
        }
    }
    return NULL;
}

void object_acknowledge(void *body, unsigned events)
{
    struct object *object = object_of(body);
    if (events > object->unacknowledged) {
        broken_rule("event-count", "more events of a %s acknowledged than were taken",
                    object_names[object->kind]);
    }
    object->unacknowledged -= events;
    pthread_cond_broadcast(&acknowledged);
}

/* The real libraries wait for ever. */
void object_await_acknowledgement(void *body)
{
    struct object *object = object_of(body);
    struct timespec deadline = {.tv_sec = time(NULL) + ACKNOWLEDGE_SECONDS + 1};
    while (0 != object->unacknowledged) {
        if (ETIMEDOUT == pthread_cond_timedwait(&acknowledged, &model.lock, &deadline)
            && 0 != object->unacknowledged) {
            broken_rule("unacknowledged-event", "destroying a %s would hang: %u events are out",
                        object_names[object->kind], object->unacknowledged);
        }
    }
}
