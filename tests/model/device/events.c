/* Event queues, and the two that verbs have: async events and completion channels. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "model.h"

struct event {
    TAILQ_ENTRY(event) link;
    void *object; /* whose destruction waits for the acknowledgement; may be NULL */
    char payload[];
};

struct channel {
    struct ibv_comp_channel ibv;
    struct event_queue events;
};

bool event_queue_open(struct event_queue *queue)
{
    TAILQ_INIT(&queue->events);
    queue->fd = eventfd(0, EFD_CLOEXEC);
    return queue->fd >= 0;
}

void event_queue_close(struct event_queue *queue)
{
    for (struct event *event = TAILQ_FIRST(&queue->events), *next; NULL != event; event = next) {
        next = TAILQ_NEXT(event, link);
        free(event);
    }
    close(queue->fd);
}

void event_push(struct event_queue *queue, void *object, const void *payload, size_t size)
{
    struct event *event = allocate(sizeof(*event) + size);
    event->object = object;
    memcpy(event->payload, payload, size);
    TAILQ_INSERT_TAIL(&queue->events, event, link);
    eventfd_write(queue->fd, 1);
}

static void remove_event(struct event_queue *queue, struct event *event)
{
    TAILQ_REMOVE(&queue->events, event, link);
    free(event);
    if (TAILQ_EMPTY(&queue->events)) {
        eventfd_t count;
        eventfd_read(queue->fd, &count);
    }
}

static bool try_pop(struct event_queue *queue, void *payload, size_t size)
{
    LOCKED;
    struct event *event = TAILQ_FIRST(&queue->events);
    if (NULL == event) {
        return false;
    }
    memcpy(payload, event->payload, size);
    if (NULL != event->object) {
        object_of(event->object)->unacknowledged++;
    }
    remove_event(queue, event);
    return true;
}

/* Called without the lock. Blocks unless the program made the descriptor non-blocking. */
bool event_pop(struct event_queue *queue, void *payload, size_t size)
{
    while (!try_pop(queue, payload, size)) {
        struct pollfd readable = {.fd = queue->fd, .events = POLLIN};
        if (0 != (fcntl(queue->fd, F_GETFL) & O_NONBLOCK)) {
            errno = EAGAIN;
            return false;
        }
        if (poll(&readable, 1, -1) < 0) {
            return false;
        }
    }
    return true;
}

static void drop_events(struct event_queue *queue, const void *object)
{
    for (struct event *event = TAILQ_FIRST(&queue->events), *next; NULL != event; event = next) {
        next = TAILQ_NEXT(event, link);
        if (object == event->object) {
            remove_event(queue, event);
        }
    }
}

/* The wait releases the lock, so more events can arrive during it. */
void events_forget(struct event_queue *queue, void *object)
{
    drop_events(queue, object);
    object_await_acknowledgement(object);
    drop_events(queue, object);
}

void async_event(struct ibv_context *context, enum ibv_event_type type, void *object)
{
    struct ibv_async_event event = {.element.qp = object, .event_type = type};
    event_push(&((struct context *) context)->events, object, &event, sizeof(event));
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (event_pop(&((struct context *) context)->events, event, sizeof(*event))) {
        if (IBV_EVENT_DEVICE_FATAL == event->event_type) {
            failed_context_read((struct context *) context);
        }
        return 0;
    }
    if (0 != ((struct context *) context)->vain_reads) {
        failed_context_read((struct context *) context);
        errno = EIO;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    LOCKED;
    switch (event->event_type) {
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_DEVICE_FATAL:
        break;
    default:
        object_acknowledge(event->element.qp, 1);
    }
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    LOCKED;
    struct channel *channel = object_create(OBJECT_CHANNEL, sizeof(*channel), context, 0);
    if (NULL == channel) {
        return NULL;
    }
    if (!event_queue_open(&channel->events)) {
        object_destroy(channel);
        return NULL;
    }
    channel->ibv = (struct ibv_comp_channel){.context = context, .fd = channel->events.fd};
    object_of(context)->users++;
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    LOCKED;
    if (0 != channel->refcnt) {
        return errno = EBUSY;
    }
    event_queue_close(&((struct channel *) channel)->events);
    object_of(channel->context)->users--;
    object_destroy(channel);
    return 0;
}

void channel_notify(struct cq *cq)
{
    if (NULL != cq->ibv.channel) {
        void *payload = cq;
        event_push(&((struct channel *) cq->ibv.channel)->events, cq, &payload, sizeof(payload));
    }
}

void channel_forget(struct cq *cq)
{
    events_forget(&((struct channel *) cq->ibv.channel)->events, cq);
    cq->ibv.channel->refcnt--;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    if (!event_pop(&((struct channel *) channel)->events, cq, sizeof(void *))) {
        return -1;
    }
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    LOCKED;
    object_acknowledge(cq, nevents);
}
