/* The life cycle of the connect layer. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <sys/random.h>
#include <time.h>

enum {
    GOODBYE_MS = 2000,
    DEFAULT_PATIENCE = 60
};

mca_btl_ib_connector_t mca_btl_ib_connector = {.lock = PTHREAD_MUTEX_INITIALIZER};
static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;
static atomic_bool started;

mca_btl_ib_ms_t mca_btl_ib_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (mca_btl_ib_ms_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int mca_btl_ib_patience_seconds(void)
{
    /* With recovery off, a first connection still gets its time. */
    return 0 != mca_btl_ib_settings.recovery_timeout ? mca_btl_ib_settings.recovery_timeout
                                                     : DEFAULT_PATIENCE;
}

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
    while (connector->listener_count > 0) {
        mca_btl_ib_listener_t *listener = &connector->listeners[--connector->listener_count];
        listener->method->close(listener);
    }
}

const mca_btl_ib_port_t *mca_btl_ib_connect_open(mca_btl_ib_record_t *record,
                                                 mca_btl_ib_cause_t *cause)
{
    if (0 != getentropy(&connector->token, sizeof(connector->token))) {
        mca_btl_ib_failed(cause, "getentropy", errno);
        return &mca_btl_ib_fabric.ports[0];
    }
    *record = (mca_btl_ib_record_t){.version = BTL_IB_WIRE_VERSION,
                                    .big_endian = BTL_IB_BIG_ENDIAN,
                                    .address_count = mca_btl_ib_fabric.address_count,
                                    .several_adapters = mca_btl_ib_fabric.several_adapters,
                                    .buffer_size = mca_btl_ib_settings.buffer_size,
                                    .token = connector->token};
    (void) snprintf(record->host, sizeof(record->host), "%s", mca_btl_ib_host());
    for (int i = 0; i < mca_btl_ib_fabric.address_count; ++i) {
        mca_btl_ib_local_address_t *address = &mca_btl_ib_fabric.addresses[i];
        mca_btl_ib_listener_t *listener = &connector->listeners[connector->listener_count++];
        *listener = (mca_btl_ib_listener_t){method_of(&address->wire), address, -1, NULL};
        if (0 != listener->method->open(listener, cause)) {
            close_listeners();
            return mca_btl_ib_port_of(address);
        }
        record->addresses[i] = address->wire;
    }
    OBJ_CONSTRUCT(&connector->peers_by_name, opal_hash_table_t);
    opal_hash_table_init(&connector->peers_by_name, 32);
    connector->leaving = false;
    return NULL;
}

int mca_btl_ib_connect_start(mca_btl_ib_cause_t *cause)
{
    if (started) {
        return 0;
    }
    int rc = 0;
    pthread_mutex_lock(&connector->lock);
    if (!started) {
        for (int i = 0; i < connector->listener_count && 0 == rc; ++i) {
            mca_btl_ib_listener_t *listener = &connector->listeners[i];
            rc = NULL != listener->method->start ? listener->method->start(listener, cause) : 0;
        }
        rc = 0 == rc ? mca_btl_ib_service_start(cause) : rc;
        started = 0 == rc;
    }
    pthread_mutex_unlock(&connector->lock);
    return rc;
}

void mca_btl_ib_connect_hurry(void)
{
    if (connector->dialling && 0 == pthread_mutex_trylock(&connector->lock)) {
        mca_btl_ib_service_once();
        pthread_mutex_unlock(&connector->lock);
    }
}

static void serve_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    mca_btl_ib_service_once();
}

/* A peer that hears this lets go of its links to us, where it would otherwise try to mend them. */
static void say_goodbye(void)
{
    while (NULL != connector->wanted) {
        connector->wanted->wanted = connector->wanted->listed = false;
        connector->wanted = connector->wanted->next_wanted;
    }
    for (mca_btl_ib_peer_t *peer = connector->peers; NULL != peer; peer = peer->next) {
        mca_btl_ib_notify(peer);
    }
    mca_btl_ib_ms_t deadline = mca_btl_ib_now() + GOODBYE_MS;
    while (NULL != connector->wanted && mca_btl_ib_now() < deadline) {
        serve_briefly();
    }
}

/* Answering meanwhile, or ranks could wait for each other in a circle. */
static void clear_parked(void)
{
    mca_btl_ib_ms_t deadline = mca_btl_ib_now() + GOODBYE_MS;
    while (NULL != connector->parked && mca_btl_ib_now() < deadline) {
        serve_briefly();
    }
    while (NULL != connector->parked) {
        mca_btl_ib_call_end(connector->parked, true);
        mca_btl_ib_link_connect_ended(connector->parked); /* waits for the adapter's own time-out */
    }
}

void mca_btl_ib_connect_leave(void)
{
    if (!started) {
        return;
    }
    mca_btl_ib_service_stop();
    pthread_mutex_lock(&connector->lock);
    connector->leaving = true;
    say_goodbye();
    for (mca_btl_ib_peer_t *peer = connector->peers; NULL != peer; peer = peer->next) {
        mca_btl_ib_peer_hang_up(peer, "this rank is finalizing");
    }
    clear_parked();
    connector->wanted = NULL;
    connector->dialling = started = false;
    pthread_mutex_unlock(&connector->lock);
}

void mca_btl_ib_connect_close(void)
{
    mca_btl_ib_peers_free();
    OBJ_DESTRUCT(&connector->peers_by_name);
    close_listeners();
}
