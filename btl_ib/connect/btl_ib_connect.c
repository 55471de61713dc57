#include "btl_ib/connect/btl_ib_connect.h"

#include "btl_ib/connect/btl_ib_accept.h"
#include "btl_ib/connect/btl_ib_async.h"
#include "btl_ib/connect/btl_ib_connect_thread.h"
#include "btl_ib/connect/btl_ib_initiate.h"
#include "btl_ib/connect/btl_ib_liveness.h"
#include "btl_ib/connect/btl_ib_paths.h"
#include "btl_ib/connect/btl_ib_survey.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

static mca_btl_ib_listeners_t *const listeners = &mca_btl_ib_listeners;
static int liveness_fd = -1;

static const mca_btl_ib_method_t *method_of(const mca_btl_ib_address_t *address)
{
#if BTL_IB_HAVE_RDMACM
    if (BTL_IB_METHOD_RDMACM == address->method) {
        return &mca_btl_ib_method_rdmacm;
    }
#endif
    (void) address;
    return &mca_btl_ib_method_ud;
}

static void close_listeners(void)
{
    while (listeners->count > 0) {
        mca_btl_ib_listener_t *listener = &listeners->at[--listeners->count];
        listener->method->close(listener);
    }
}

const mca_btl_ib_port_t *mca_btl_ib_connect_open(mca_btl_ib_record_t *record,
                                                 mca_btl_ib_cause_t *cause)
{
    if (0 != getentropy(&listeners->token, sizeof(listeners->token))) {
        mca_btl_ib_failed(cause, "getentropy", errno);
        return &mca_btl_ib_fabric.ports[0];
    }
    *record = (mca_btl_ib_record_t){.version = BTL_IB_WIRE_VERSION,
                                    .big_endian = BTL_IB_BIG_ENDIAN,
                                    .address_count = mca_btl_ib_fabric.address_count,
                                    .several_adapters = mca_btl_ib_fabric.several_adapters,
                                    .buffer_size = mca_btl_ib_settings.buffer_size,
                                    .token = listeners->token};
    (void) snprintf(record->host, sizeof(record->host), "%s", mca_btl_ib_host());
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[i];
        mca_btl_ib_listener_t *listener = &listeners->at[listeners->count++];
        *listener = (mca_btl_ib_listener_t){method_of(&address->wire), address, -1, NULL};
        if (0 != listener->method->open(listener, cause)) {
            close_listeners();
            return mca_btl_ib_port_of(address);
        }
        record->addresses[i] = address->wire;
    }
    liveness_fd = mca_btl_ib_liveness_open(&record->tcp);
    listeners->leaving = false;
    return NULL;
}

int mca_btl_ib_connect_start(mca_btl_ib_cause_t *cause)
{
    int rc = mca_btl_ib_cqs_open(cause);
    for (int i = 0; i < listeners->count && 0 == rc; ++i) {
        mca_btl_ib_listener_t *listener = &listeners->at[i];
        rc = NULL != listener->method->start ? listener->method->start(listener, cause) : 0;
        if (0 != rc && mca_btl_ib_port_of(listener->address)->stands_by) {
            listener->address->lost = "it cannot answer connection requests";
            rc = 0;
        }
    }
    return rc;
}

/* The listeners, then the devices, then the TCP port. Once the kernel has taken a failed device
 * away, its descriptors report an error for ever. */
int mca_btl_ib_connect_fds(struct pollfd *fds)
{
    int count = 0;
    for (int i = 0; i < listeners->count; ++i) {
        const mca_btl_ib_listener_t *listener = &listeners->at[i];
        bool is_void
            = listener->method->lossy && mca_btl_ib_port_of(listener->address)->device->has_failed;
        fds[count++] = (struct pollfd){.fd = is_void ? -1 : listener->fd, .events = POLLIN};
    }
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        const mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        fds[count++] = (struct pollfd){.fd = device->has_failed ? -1 : device->context->async_fd,
                                       .events = POLLIN};
    }
    fds[count++] = (struct pollfd){.fd = liveness_fd, .events = POLLIN};
    return count;
}

void mca_btl_ib_connect_poll(void)
{
    struct pollfd fds[BTL_IB_MAX_CONNECT_FDS];
    int count = mca_btl_ib_connect_fds(fds);
    (void) poll(fds, count, 0);
    for (int i = 0; i < count; ++i) {
        if (0 == fds[i].revents) {
            continue;
        }
        if (i < listeners->count) {
            listeners->at[i].method->poll(&listeners->at[i]);
        } else if (i < count - 1) {
            mca_btl_ib_take_async_events(&mca_btl_ib_fabric.devices[i - listeners->count]);
        } else {
            mca_btl_ib_liveness_reply();
        }
    }
    mca_btl_ib_connect_threads_collect();
    mca_btl_ib_liveness_poll();
    mca_btl_ib_survey_timers();
    mca_btl_ib_initiate_timers();
    mca_btl_ib_accept_timers();
}

bool mca_btl_ib_connect_is_busy(void)
{
    return mca_btl_ib_is_initiating() || mca_btl_ib_is_surveying()
           || !LIST_EMPTY(&mca_btl_ib_accepted) || mca_btl_ib_connect_threads_exist()
           || mca_btl_ib_liveness_is_asking();
}

static bool has_parked(void)
{
    return !LIST_EMPTY(&mca_btl_ib_parked);
}

/* Requests are still answered meanwhile, or ranks could wait for each other in a circle. */
static void wait_briefly_while(bool (*condition)(void))
{
    mca_btl_ib_time_t deadline = mca_btl_ib_now() + BTL_IB_LEAVE_TIME;
    while (condition() && mca_btl_ib_now() < deadline) {
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        mca_btl_ib_connect_poll();
    }
}

void mca_btl_ib_connect_leave(void)
{
    listeners->leaving = true;
    mca_btl_ib_initiate_cancel();
    mca_btl_ib_surveys_cancel();
    mca_btl_ib_liveness_say_goodbye();
    wait_briefly_while(mca_btl_ib_liveness_is_asking);
    for (mca_btl_ib_peer_t *peer = mca_btl_ib_peers; NULL != peer; peer = peer->next) {
        peer->gone = true;
        mca_btl_ib_peer_disconnect(peer, "this rank is finalizing");
    }
    wait_briefly_while(has_parked);
    while (has_parked()) {
        mca_btl_ib_connection_t *connection = LIST_FIRST(&mca_btl_ib_parked);
        mca_btl_ib_connect_thread_join(connection, true);
        mca_btl_ib_connection_connect_ended(connection); /* waits for the adapter's own timeout */
    }
    mca_btl_ib_initiate_cancel();
}

void mca_btl_ib_connect_close(void)
{
    mca_btl_ib_liveness_close();
    mca_btl_ib_peers_close();
    close_listeners();
    mca_btl_ib_cqs_close();
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        mca_btl_ib_receives_destroy(mca_btl_ib_fabric.devices[i].shared);
        mca_btl_ib_fabric.devices[i].shared = NULL;
    }
    mca_btl_ib_slab_destroy(&mca_btl_ib_scratch);
}
