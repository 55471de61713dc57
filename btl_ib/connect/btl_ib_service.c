/* The thread that answers requests and hears of faults while the application computes. It polls
 * no data completion queue and calls nothing above this layer. */
#include "btl_ib/connect/btl_ib_method.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    TIMER_MS = 10,
    MAX_FDS = BTL_IB_MAX_ADDRESSES + BTL_IB_MAX_PORTS + 1
};

static mca_btl_ib_connector_t *const connector = &mca_btl_ib_connector;
static pthread_t service_thread;
static int wake_fd = -1;
static atomic_bool stopping;

/* Port 0 stands for any. */
static mca_btl_ib_port_t *find_port(const mca_btl_ib_device_t *device, int number)
{
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        mca_btl_ib_port_t *port = &mca_btl_ib_fabric.ports[i];
        if (device == port->device && (0 == number || number == port->number)) {
            return port;
        }
    }
    return NULL;
}

/* The queue pairs at both ends would find out by themselves, but only after all their retries,
 * which on iWARP can take many minutes. */
static void leave_port(const mca_btl_ib_port_t *port)
{
    for (mca_btl_ib_peer_t *peer = connector->peers; NULL != peer; peer = peer->next) {
        for (int i = 0; i < peer->pairing.path_count; ++i) {
            if (port
                == mca_btl_ib_port_of(&mca_btl_ib_fabric.addresses[peer->pairing.paths[i].local])) {
                mca_btl_ib_abandon_path(peer, i, (mca_btl_ib_cause_t){"the port went down", 0});
            }
        }
        if (peer->pairing.path_count > 1 && !connector->leaving) {
            mca_btl_ib_notify(peer);
        }
    }
}

static void on_port_event(mca_btl_ib_port_t *port, enum ibv_event_type type)
{
    mca_btl_ib_explain("%s: %s", port->name, ibv_event_type_str(type));
    if (IBV_EVENT_GID_CHANGE == type) {
        mca_btl_ib_fabric_refresh_gids(port);
        return;
    }
    port->down = IBV_EVENT_PORT_ERR == type;
    if (port->down) {
        leave_port(port);
    }
}

static void handle_event(mca_btl_ib_device_t *device, struct ibv_async_event *event)
{
    enum ibv_event_type type = event->event_type;
    bool of_qp = IBV_EVENT_QP_FATAL == type || IBV_EVENT_QP_REQ_ERR == type
                 || IBV_EVENT_QP_ACCESS_ERR == type;
    mca_btl_ib_link_t *link = of_qp ? event->element.qp->qp_context : NULL;
    /* First, since destroying a queue pair waits for this. */
    ibv_ack_async_event(event);

    if (NULL != link) {
        mca_btl_ib_on_trouble(link, (mca_btl_ib_cause_t){ibv_event_type_str(type), 0});
    } else if (IBV_EVENT_DEVICE_FATAL == type || IBV_EVENT_CQ_ERR == type
               || IBV_EVENT_SRQ_ERR == type) {
        mca_btl_ib_announce_device_failure(find_port(device, 0), ibv_event_type_str(type));
    } else if (IBV_EVENT_PORT_ERR == type || IBV_EVENT_PORT_ACTIVE == type
               || IBV_EVENT_GID_CHANGE == type) {
        mca_btl_ib_port_t *port = find_port(device, event->element.port_num);
        if (NULL != port) {
            on_port_event(port, type);
        }
    }
}

/* The listeners, then the devices. */
static int list_fds(struct pollfd *fds)
{
    int count = 0;
    for (int i = 0; i < connector->listener_count; ++i) {
        fds[count++] = (struct pollfd){.fd = connector->listeners[i].fd, .events = POLLIN};
    }
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        fds[count++] = (struct pollfd){.fd = mca_btl_ib_fabric.devices[i].context->async_fd,
                                       .events = POLLIN};
    }
    return count;
}

void mca_btl_ib_service_once(void)
{
    struct pollfd fds[MAX_FDS];
    int count = list_fds(fds);
    (void) poll(fds, count, 0);
    for (int i = 0; i < count; ++i) {
        if (0 == fds[i].revents) {
            continue;
        }
        if (i < connector->listener_count) {
            connector->listeners[i].method->poll(&connector->listeners[i]);
            continue;
        }
        mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i - connector->listener_count];
        struct ibv_async_event event;
        while (0 == ibv_get_async_event(device->context, &event)) {
            handle_event(device, &event);
        }
    }
    mca_btl_ib_calls_collect();
    mca_btl_ib_run_timers();
}

static void *serve(void *unused)
{
    struct pollfd fds[MAX_FDS];
    int count = list_fds(fds);
    fds[count++] = (struct pollfd){.fd = wake_fd, .events = POLLIN};
    while (!stopping) {
        (void) poll(fds, count, connector->dialling ? TIMER_MS : -1);
        eventfd_t wakes;
        (void) eventfd_read(wake_fd, &wakes);
        pthread_mutex_lock(&connector->lock);
        mca_btl_ib_service_once();
        pthread_mutex_unlock(&connector->lock);
    }
    return unused;
}

int mca_btl_ib_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    /* The thread inherits the mask: signals are the application's. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int mca_btl_ib_service_start(mca_btl_ib_cause_t *cause)
{
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        return mca_btl_ib_failed(cause, "eventfd", errno);
    }
    stopping = false;
    int error = mca_btl_ib_thread_start(&service_thread, serve, NULL);
    if (0 != error) {
        close(wake_fd);
        return mca_btl_ib_failed(cause, "pthread_create", error);
    }
    return 0;
}

void mca_btl_ib_service_wake(void)
{
    (void) eventfd_write(wake_fd, 1);
}

void mca_btl_ib_service_stop(void)
{
    stopping = true;
    mca_btl_ib_service_wake();
    pthread_join(service_thread, NULL);
    close(wake_fd);
    wake_fd = -1;
}
