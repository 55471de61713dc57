/* The state of one process, and the functions that the model's files share. One lock, taken by
 * each verbs call, guards all of it. */
#ifndef IBMODEL_MODEL_H
#define IBMODEL_MODEL_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "shared.h"

#define EXPORT       __attribute__((visibility("default")))
#define PRINTF(n)    __attribute__((format(printf, n, (n) + 1)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND  UINT64_C(1000000)

/* Holds model.lock until the end of the block. */
#define LOCKED __attribute__((cleanup(model_unlock), unused)) int locked_ = model_lock()

enum object_kind {
    OBJECT_CONTEXT,
    OBJECT_PD,
    OBJECT_MR,
    OBJECT_CQ,
    OBJECT_CHANNEL,
    OBJECT_SRQ,
    OBJECT_QP,
    OBJECT_AH,
    OBJECT_CM_CHANNEL,
    OBJECT_CM_ID,
    OBJECT_KINDS
};

/* Precedes every object that a program holds. */
struct object {
    _Alignas(16) LIST_ENTRY(object) link;
    enum object_kind kind;
    uint32_t handle;
    unsigned users, unacknowledged;
    size_t locked_bytes;
    bool internal; /* the library's own, so no leak */
    atomic_bool in_use;
};

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration takes none
#define FOR_EACH(type, name, kind)                                                                 \
    for (type *name = object_first(kind); NULL != (name); (name) = object_next(name))
// NOLINTEND(bugprone-macro-parentheses)

/* Events behind a descriptor that is readable while there are some. */
struct event_queue {
    int fd;
    TAILQ_HEAD(, event) events;
};

struct device {
    struct ibv_device ibv;
    void *provider[16]; /* vendor libraries look here to recognise their own devices */
    struct adapter *adapter;
    uint32_t index, qps, mrs, outages_seen[MAX_PORTS], changes_seen[MAX_PORTS][CHANGES];
    bool reported_down[MAX_PORTS];
    struct ibv_context *cm_context;
};

struct context {
    struct ibv_context ibv;
    struct event_queue events;
    unsigned vain_reads; /* of its events, since its device failed */
};

struct cq {
    struct ibv_cq ibv;
    struct completion_ring *ring;
    struct completion *_Atomic entries; /* copies that an empty poll reads without a lock */
    _Atomic uint32_t mask, consumed;
    const char *staging;
    bool refused; /* a resize */
};

struct receive_queue {
    struct receive_ring *ring;
    struct receive *entries;
    uint32_t depth, max_sge, mask, posted, freed;
};

struct srq {
    struct ibv_srq ibv;
    struct receive_queue queue;
};

struct ah {
    struct ibv_ah ibv;
    struct ibv_ah_attr attr;
};

struct packet {
    enum ibv_wr_opcode opcode;
    uint32_t length, immediate, key; /* the rkey, or a datagram's qkey */
    uint64_t remote_address, compare_add, swap;
    uint64_t pause; /* between the pieces of a write */
    uint64_t hold;  /* before the end of a relaxed write lands */
    bool solicited;
    int sge_count;
    struct ibv_sge sges[MAX_SGE];
};

struct qp {
    struct ibv_qp ibv;
    struct responder *responder;
    struct ibv_qp_attr attr;
    struct route route;
    struct receive_queue own_receives, *receives;
    struct request *requests;
    char *inline_data;
    uint32_t request_mask;
    unsigned inline_flag;             /* 0 if the provider never looks at it */
    uint64_t posted, executed, freed; /* positions in the send queue */
    uint64_t retry_at;                /* 0 unless the queue waits */
    uint64_t unheard_until;           /* 0, or requests wait for one that is posted after this */
    bool has_accepted; /* it is the end of an iWARP connection that did not ask for it */
    unsigned timeouts, rnr_waits;
    bool signal_all, failed;
};

struct model {
    pthread_mutex_t lock;
    _Atomic uint64_t next_due; /* of waiting requests and packets in flight */
    bool fast, trace, faulty, watch_pages;
    struct process *self;
    uint32_t process;
    struct region *regions;
    const char *directory, *host;
    int host_number, rank;
    uint64_t seed, speedup, opened_at;
    unsigned device_count;
    struct device devices[MAX_DEVICES];
    struct {
        uint64_t rc_qps, ud_qps, mrs, qps, qps_peak, registrations, relaxed_registrations, pinned,
            pinned_peak, queue_bytes, queue_bytes_peak, allocations, work_requests, doorbells,
            completions, sends, writes, reads, atomics, bytes, rnr_waits, rnr_bytes, resizes,
            faults;
    } counts;
};

extern struct model model;

static inline int model_lock(void)
{
    return pthread_mutex_lock(&model.lock);
}

static inline void model_unlock(__attribute__((unused)) const int *locked)
{
    pthread_mutex_unlock(&model.lock);
}

static inline struct device *device_of(const struct ibv_context *context)
{
    return (struct device *) context->device;
}

static inline struct adapter *adapter_of(const struct ibv_context *context)
{
    return device_of(context)->adapter;
}

static inline pthread_mutex_t *inbound_lock(const struct ibv_context *context)
{
    return &model.self->inbound[device_of(context)->index].lock;
}

static inline struct object *object_of(const void *body)
{
    return (struct object *) body - 1;
}

static inline void *pointer(uint64_t address)
{
    return (void *) (uintptr_t) address; // NOLINT(performance-no-int-to-ptr): verbs are so
}

static inline void *fail_with(int error)
{
    errno = error;
    return NULL;
}

/* What a refused post returns: the iWARP providers negate it. */
static inline int refusal(const struct ibv_context *context)
{
    return KIND_IWARP == adapter_of(context)->kind ? -EINVAL : EINVAL;
}

static inline uint32_t power_of_two(uint32_t at_least)
{
    return at_least <= 1 ? 1 : 1U << (32 - __builtin_clz(at_least - 1));
}

/* process.c */
void model_start(void);
uint64_t now(void);
void sleep_for(uint64_t nanoseconds);
uint64_t hash_bytes(uint64_t hash, const void *data, size_t length);
uint64_t random_next(uint64_t *state);
void *allocate(size_t size);
void thread_start(void *(*body)(void *) );

/* report.c */
_Noreturn void broken_rule(const char *rule, const char *format, ...) PRINTF(2);
_Noreturn void give_up(const char *format, ...) PRINTF(1);
void trace(const char *format, ...) PRINTF(1);
void report_at_exit(void);

/* objects.c */
extern const char *const object_names[OBJECT_KINDS];
void *object_new(enum object_kind kind, size_t size); /* never refused */
void *object_create(enum object_kind kind, size_t size, const struct ibv_context *context,
                    size_t locked_bytes);
bool object_relock(void *body, size_t locked_bytes);
void object_destroy(void *body);
void *object_first(enum object_kind kind);
void *object_next(const void *body);
void *object_find(enum object_kind kind, uint32_t handle);
void object_acknowledge(void *body, unsigned events);
void object_await_acknowledgement(void *body);

/* profile.c */
bool setting_split(char *word, char **value);
uint64_t setting_number(const char *name, const char *value, uint64_t max);
void profile_load(void);

/* faults.c */
enum fault_kind {
    FAULT_UD_DROP,
    FAULT_UD_DOUBLE,
    FAULT_UD_LATE,
    FAULT_QP_FAIL,
    FAULT_PORT_DOWN,
    FAULT_WRITE_LATE,
    FAULT_REFUSE,
    FAULT_CM_FAIL,
    FAULT_CM_STALL,
    FAULT_UNHEARD,
    FAULT_WRITE_HELD,
    FAULT_SLOW,
    /* In the order of enum change. */
    FAULT_DEVICE_FATAL,
    FAULT_LID_CHANGE,
    FAULT_PKEY_CHANGE,
    FAULT_BOND_FAILOVER
};
enum fate {
    FATE_LOST,
    FATE_DELIVERED,
    FATE_LATE,
    FATE_RANDOM
};
struct effect {
    uint64_t duration, per_mib;
    enum ibv_wc_status status;
    enum fate fate;
};
void faults_load(void);
const struct effect *fault_fires(enum fault_kind kind, const char *op,
                                 const struct adapter *adapter, unsigned port);
uint64_t fault_delay(const char *op, const struct ibv_context *context, size_t bytes);
void take_time(const char *op, const struct ibv_context *context, size_t bytes); /* unlocked */
uint64_t faults_run_timers(void);

/* adapter_thread.c */
void adapter_thread_start(void);
void adapter_schedule(uint64_t due);
void adapter_run_due(void);

/* events.c */
bool event_queue_open(struct event_queue *queue);
void event_queue_close(struct event_queue *queue);
void event_push(struct event_queue *queue, void *object, const void *payload, size_t size);
bool event_pop(struct event_queue *queue, void *payload, size_t size);
void events_forget(struct event_queue *queue, void *object);
void async_event(struct ibv_context *context, enum ibv_event_type type, void *object);
void channel_notify(struct cq *cq);
void channel_forget(struct cq *cq);

/* device.c */
struct ibv_context *context_open(struct device *device, bool internal);

/* single_thread.c */
void single_thread_guard(struct ibv_context_ops *ops);

/* sizes.c */
uint32_t inline_granted(const struct adapter *adapter, const struct ibv_qp_init_attr *init);
size_t qp_bytes(const struct adapter *adapter, const struct ibv_qp_init_attr *init);
size_t cq_bytes(const struct adapter *adapter, uint32_t entries);
size_t srq_bytes(const struct adapter *adapter, const struct ibv_srq_attr *attr);

/* port.c */
void port_write_sysfs(const struct device *device, const struct port *port);
struct port *port_of(const struct ibv_context *context, unsigned number);
int port_find_pkey(const struct port *port, uint16_t pkey);
bool port_is_up(const struct port *port);
void port_take_down(struct port *port, uint64_t duration);
uint64_t ports_report_changes(void);
void port_announce(const struct device *device, const struct port *port, enum ibv_event_type type);
void host_wake(void);
void parse_pkeys(struct port *port, char *list); /* profile.c */

/* changes.c; `value` is the fault's `to`, or NULL */
void port_change(struct adapter *adapter, struct port *port, enum change change, const char *value);
void port_report_changes(struct device *device, const struct port *port);
void failed_context_read(struct context *context);
union ibv_gid port_mac(const struct port *port);
unsigned netdev_index(const struct port *port, unsigned vlan);

/* path.c */
bool gid_is_ipv4(const union ibv_gid *gid);
bool address_is_on_link(const struct address *address, const union ibv_gid *other);
const struct port *route_port(const struct route *route);
const struct port *path_resolve(const struct port *from, const struct ibv_ah_attr *ah);
const struct port *path_resolve_ipoib(const struct port *from, const union ibv_gid *ip);
int path_validate(const struct ibv_context *context, const struct ibv_ah_attr *ah);
const char *path_obstacle(const struct route *from, const struct route *to);
void path_write_grh(const struct route *route, uint32_t length, uint8_t grh[GRH_SIZE]);

/* memory.c */
struct region *region_find(const struct process *owner, uint32_t pd, uint32_t lkey,
                           uint64_t address, uint64_t length, unsigned access, const char **why);
uint32_t lkey_of_rkey(uint32_t rkey);
uint32_t sges_check(const struct ibv_pd *pd, const struct ibv_sge *sges, int count,
                    unsigned access);

/* watch.c */
void watch_start(void);
void watch_pages(struct region *region);
void watch_end(struct region *region);
bool watch_finds_change(const struct process *owner, const struct region *region, uint64_t address,
                        uint64_t length);

/* copy.c */
struct remote {
    struct process *process;
    struct region *region;
    uint64_t address;
};
void packet_gather(const struct packet *packet, void *buffer);
bool remote_write(const struct remote *remote, const struct packet *packet, bool in_order);
bool remote_read(const struct remote *remote, const struct packet *packet);
bool remote_atomic(const struct remote *remote, const struct packet *packet,
                   struct adapter *adapter);
bool remote_scatter(const struct process *process, const struct receive *receive, const void *grh,
                    const struct packet *packet);

/* relaxed.c: the first two need the device's inbound lock. */
bool relaxed_write(const struct remote *remote, unsigned device, const struct packet *packet);
void held_write_land(struct process *process, unsigned device);
uint64_t held_writes_run_timers(void);

/* alias.c */
void alias_note_access(const struct remote *remote);
void alias_busy_regions(void);

/* cq.c */
void *cq_stage(struct completion_ring *ring, struct completion *completion, uint32_t length);
void cq_push_locked(struct completion_ring *ring, struct completion *completion, bool solicited);
void cq_push(struct ibv_cq *cq, struct completion *completion);
void cq_forget_qp(struct ibv_cq *cq, struct qp *qp);
void cq_close_abandoned(const struct ibv_context *context);
int cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wcs);
int cq_request_notify(struct ibv_cq *cq, int solicited_only);

/* receive.c */
void receive_queue_init(struct receive_queue *queue, const struct ibv_pd *pd, uint32_t depth,
                        uint32_t max_sge);
void receive_queue_release(struct receive_queue *queue);
void receive_queue_drain(struct qp *qp, bool complete);
struct receive *receive_peek(const struct receive_ring *ring, uint32_t ahead);
int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* qp.c, qp_state.c */
enum {
    PSN_MASK = 0xffffff,
    RC_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
             | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    RC_RTS = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY
             | IBV_QP_MAX_QP_RD_ATOMIC,
};
struct qp *qp_find(uint32_t qpn);
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
void qp_fail(struct qp *qp);
void qp_connect_iwarp(struct qp *qp, const struct ibv_qp_attr *attr, bool accepting);

/* send.c, send_queue.c */
struct request {
    struct packet packet;
    uint64_t wr_id, checksum;
    bool signalled, fenced, is_inline, started, done, reported;
    enum ibv_wc_status status;
};
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
struct request *request_at(const struct qp *qp, uint64_t position);
void request_check_buffers(const struct qp *qp, const struct request *request);
bool packet_fetches(const struct packet *packet);
void send_datagram(struct qp *qp, struct request *request, const struct ibv_send_wr *wr);
void send_queue_run(struct qp *qp);
void send_queue_wait(struct qp *qp, uint64_t until);
void send_queue_flush(struct qp *qp);

/* respond.c: a delivery ends in a completion status or in one of these. */
enum {
    PACKET_LOST = -1,
    PACKET_TOO_EARLY = -2,
    PACKET_NO_RECEIVE = -3
};
int deliver(struct route *route, const struct packet *packet);
void responder_close(const struct route *route);

/* wire.c */
void wire_send(const struct route *route, const struct packet *packet, uint64_t delay);
void wire_stream(const struct qp *qp, const struct request *request, uint64_t delay);
void wire_run(uint64_t time);
bool wire_end_stream(uint32_t qpn, bool deliver_first);

/* host.c */
struct sockaddr_in6 socket_address(const union ibv_gid *gid, in_port_t port);

/* cm_connect.c */
void cm_receive(uint32_t handle, const struct cm_message *message);
void cm_qp_closed(uint32_t qpn);
uint64_t cm_run_timers(void);

#endif
