/* A connect that may block, made on a thread of its own. Soft-iWARP's waits for TCP, which takes
 * two minutes on a path that drops packets, and any iWARP driver's may wait for the port mapper. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <stdlib.h>

/* A younger call may be about to succeed, and a cancelled one does not say whether it did. */
enum {
    BLOCKED_MS = 1000
};

struct mca_btl_ib_call {
    mca_btl_ib_link_t *link;
    int (*connect)(mca_btl_ib_link_t *link);
    pthread_t thread;
    mca_btl_ib_ms_t since;
    int error;
    atomic_bool returned;
    LIST_ENTRY(mca_btl_ib_call) entry;
};

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;

/* Takes no lock, so that it can be joined under one. */
static void *run(void *argument)
{
    mca_btl_ib_call_t *call = argument;
    call->error = 0 == call->connect(call->link) ? 0 : errno;
    call->returned = true;
    return NULL;
}

int mca_btl_ib_call_start(mca_btl_ib_link_t *link, int (*connect)(mca_btl_ib_link_t *link),
                          mca_btl_ib_cause_t *cause)
{
    mca_btl_ib_call_t *call = malloc(sizeof(*call));
    if (NULL == call) {
        return mca_btl_ib_failed(cause, "malloc", ENOMEM);
    }
    *call = (mca_btl_ib_call_t){
        .link = link, .connect = connect, .since = mca_btl_ib_now(), .error = ECANCELED};
    if (0 != mca_btl_ib_thread_start(&call->thread, run, call, cause)) {
        free(call);
        return -1;
    }
    LIST_INSERT_HEAD(&connector->calls, call, entry);
    link->call = call;
    link->connecting = true;
    return 0;
}

int mca_btl_ib_call_end(mca_btl_ib_link_t *link, bool interrupt)
{
    mca_btl_ib_call_t *call = link->call;
    if (NULL == call) {
        return 0;
    }
    if (interrupt && !call->returned) {
        pthread_cancel(call->thread);
    }
    pthread_join(call->thread, NULL);
    int error = call->error;
    LIST_REMOVE(call, entry);
    free(call);
    link->call = NULL;
    return error;
}

void mca_btl_ib_calls_collect(void)
{
    mca_btl_ib_call_t *next = LIST_FIRST(&connector->calls);
    while (NULL != next) {
        mca_btl_ib_link_t *link = next->link;
        bool over
            = next->returned || (NULL == link->lane && mca_btl_ib_now() - next->since > BLOCKED_MS);
        next = LIST_NEXT(next, entry);
        int error = over ? mca_btl_ib_call_end(link, true) : 0;
        if (0 != error && mca_btl_ib_link_connect_ended(link)) {
            mca_btl_ib_on_trouble(link, (mca_btl_ib_cause_t){"rdma_connect", error});
        }
    }
}
