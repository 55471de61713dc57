/* A connect that may block, made on a thread of its own. Soft-iWARP's waits for TCP, which takes
 * two minutes on a path that drops packets. Any iWARP driver's may wait for the port mapper, and
 * cannot be interrupted then. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <stdlib.h>

/* A younger call is left to return by itself. */
enum {
    BLOCKED_MS = 1000
};

struct mca_btl_ib_call {
    mca_btl_ib_link_t *link;
    pthread_t thread;
    mca_btl_ib_ms_t since;
    int error;
    LIST_ENTRY(mca_btl_ib_call) entry;
};

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

/* Takes no lock, so that it can be joined under one. */
static void *run(void *argument)
{
    mca_btl_ib_call_t *call = argument;
    call->error = 0 == mca_btl_ib_listener_of(call->link)->method->connect(call->link) ? 0 : errno;
    return NULL;
}

bool mca_btl_ib_call_start(mca_btl_ib_link_t *link)
{
    mca_btl_ib_call_t *call = malloc(sizeof(*call));
    if (NULL == call) {
        return false;
    }
    *call = (mca_btl_ib_call_t){.link = link, .since = mca_btl_ib_now(), .error = ECANCELED};
    if (0 != mca_btl_ib_thread_start(&call->thread, run, call)) {
        free(call);
        return false;
    }
    LIST_INSERT_HEAD(&connector->calls, call, entry);
    link->call = call;
    return true;
}

static void forget(mca_btl_ib_call_t *call)
{
    call->link->call = NULL;
    LIST_REMOVE(call, entry);
    free(call);
}

void mca_btl_ib_call_end(mca_btl_ib_link_t *link, bool interrupt)
{
    if (NULL != link->call) {
        if (interrupt) {
            pthread_cancel(link->call->thread);
        }
        pthread_join(link->call->thread, NULL);
        forget(link->call);
    }
}

static void collect(mca_btl_ib_call_t *call)
{
    mca_btl_ib_link_t *link = call->link;
    if (0 != pthread_tryjoin_np(call->thread, NULL)) {
        if (NULL == link->lane && mca_btl_ib_now() - call->since > BLOCKED_MS) {
            pthread_cancel(call->thread);
        }
        return;
    }
    int error = call->error;
    forget(call);
    /* A thread can be cancelled just after its call has succeeded. */
    bool out = ECANCELED == error ? mca_btl_ib_listener_of(link)->method->is_out(link) : 0 == error;
    if (!out && mca_btl_ib_link_connect_ended(link)) {
        mca_btl_ib_on_trouble(link, (mca_btl_ib_cause_t){"rdma_connect", error});
    }
}

void mca_btl_ib_calls_collect(void)
{
    mca_btl_ib_call_t *next = LIST_FIRST(&connector->calls);
    while (NULL != next) {
        mca_btl_ib_call_t *call = next;
        next = LIST_NEXT(call, entry);
        collect(call);
    }
}
