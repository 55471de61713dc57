/* What the processes of one fabric share: adapters, and all that a responder needs to serve a
 * request while its owner sleeps. Links are offsets, since each process maps the file elsewhere.
 *
 * Locks nest in this order: model.lock, one inbound lock, then an adapter's atomic lock or a
 * CQ's producer lock, then fabric->lock. */
#ifndef IBMODEL_SHARED_H
#define IBMODEL_SHARED_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The library exports exactly what these headers declare. */
#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

enum {
    MAX_PROCESSES = 2048,
    MAX_ADAPTERS = 512,
    MAX_DEVICES = 16, /* of one host */
    MAX_HOST_PORTS = 32,
    MAX_PORTS = 4,
    MAX_PKEYS = 16,
    MAX_GIDS = 128,
    MAX_QPS = 65536,
    MAX_REGIONS = 32768,
    MAX_LISTENERS = 4096,
    MAX_SGE = 6,
    MAX_FAULTS = 16,
    NAME_SIZE = 32,
    GRH_SIZE = 40,
    STAGING_SIZE = 256 * 1024,
    SMALL_TRANSFER = 16 * 1024, /* the most that moves without a system call */
};

#define NEVER      UINT64_MAX
#define CACHE_LINE _Alignas(64)

typedef uint64_t offset_t;

enum kind {
    KIND_IB,
    KIND_ROCE,
    KIND_IWARP
};

struct address {
    union ibv_gid gid;
    bool valid, v1;
    bool foreign;        /* its interface is in another network namespace */
    enum ibv_mtu mtu;    /* 0, or what its interface carries, if that is less than the port */
    uint8_t prefix_bits; /* of the 128 */
    uint16_t vlan;
};

enum change {
    CHANGE_FATAL,
    CHANGE_LID,
    CHANGE_PKEYS,
    CHANGE_BOND,
    CHANGES
};

enum {
    NO_BOND,
    BOND_LACP,
    BOND_BACKUP
};

struct port {
    _Atomic uint64_t down_until; /* 0 if it never went down */
    _Atomic uint32_t outages, changes[CHANGES];
    atomic_bool has_changed;    /* so that a path which once worked may not any more */
    uint32_t fired[MAX_FAULTS]; /* lets the ranks of a host share one outage */
    enum kind kind;
    enum ibv_port_state state;
    enum ibv_mtu mtu;
    uint32_t number, index_in_host, lid, speed, bond, sls, grh, pkey_count, gid_count;
    uint32_t extended_lid; /* 1 if the LID is too large for verbs, as Omni-Path's can be */
    uint64_t prefix;
    char fabric[NAME_SIZE], netdev[NAME_SIZE];
    uint16_t pkeys[MAX_PKEYS];
    struct address gids[MAX_GIDS];
    struct address ipoib;
    uint16_t ipoib_pkey;
};

struct adapter {
    char host[NAME_SIZE], name[NAME_SIZE];
    uint64_t profile_hash, guid;
    enum kind kind;
    uint32_t vendor, part, max_qp, max_qp_wr, max_sge, max_sge_rd, max_cqe, max_mr, max_srq_wr,
        max_rd_atom, max_msg_sz, max_inline;
    uint32_t srq, resize_cq, atomics, immediate, rc, ud, last_wqe, rnr, in_order, post_in_error,
        keep_completions;
    uint32_t mlx5_queues, inline_clamped, inline_ignored, fragile_resize, relaxed_only, solicited,
        tells_msg_sz, needs_ipv4;
    atomic_bool failed;
    uint32_t port_count;
    struct port ports[MAX_PORTS];
    CACHE_LINE pthread_mutex_t atomic_lock;
};

struct region {
    uint64_t start, length;
    uint32_t lkey, pd, access;
    int pipe; /* the owner's descriptor that holds some of the pages, or 0 */
    atomic_bool watched;
    offset_t alias; /* where `start` is in the shared file, or 0 */
    CACHE_LINE uint32_t small_accesses;
};

/* The last word of a write that has not reached memory. */
struct held_write {
    uint64_t until; /* 0 if there is none */
    uint64_t address, word;
    offset_t region;
};

struct process {
    pthread_mutex_t alive; /* robust, and held for life: the kernel marks it at death */
    pid_t pid;
    char host[NAME_SIZE];
    offset_t regions, first_mail, last_mail;
    _Atomic uint32_t doorbell; /* futex of the adapter thread */
    atomic_bool wants_alias;
    struct {
        CACHE_LINE pthread_mutex_t lock;
        struct held_write held;
    } inbound[MAX_DEVICES]; /* guards a device's responders, regions and consumed receives */
};

/* An entry of either ring is valid once its `sequence` is its position plus one. */
struct receive {
    CACHE_LINE _Atomic uint32_t sequence;
    uint32_t sge_count;
    uint64_t wr_id;
    struct ibv_sge sges[MAX_SGE];
};

struct receive_ring {
    offset_t entries;
    uint32_t mask, consumed, pd, srq, limit;
};

struct completion {
    CACHE_LINE _Atomic uint32_t sequence;
    uint8_t status, opcode, flags, sl;
    uint64_t wr_id;
    struct qp *qp;   /* in the owner's address space; NULL once the QP is gone */
    uint64_t target; /* a receive's buffer, or the send queue position that this frees */
    uint32_t byte_len, immediate, qp_num, src_qp;
    uint32_t staged, staging_end; /* payload that polling copies to `target` */
    uint16_t slid;
};

struct completion_ring {
    pthread_mutex_t producer_lock;
    offset_t entries, staging;
    uint32_t process, handle, mask, capacity;
    uint32_t produced, consumed_seen, staging_used, staging_freed_seen;
    bool armed, solicited_only;
    CACHE_LINE _Atomic uint32_t consumed, staging_freed;
};

/* Where a queue pair's packets go, and what they carry to identify it. */
struct route {
    uint32_t adapter, port, source_qpn, dest_qpn, psn;
    uint32_t checked_epoch; /* of the responder, when the path was last found to work */
    enum ibv_qp_type type;
    enum ibv_mtu mtu;
    uint16_t pkey_index;
    bool stale; /* it was connected before a bond failed over */
    struct ibv_ah_attr ah;
};

struct responder {
    _Atomic uint32_t qpn; /* 0 when free */
    _Atomic int state;
    atomic_bool must_listen; /* iWARP: the accepting side, before the first message */
    uint32_t process, device, pd, epoch, access, qkey, max_reads, rnr_timer;
    offset_t receives, cq;
    struct qp *qp; /* in the owner's address space */
    struct route back;
    CACHE_LINE uint32_t expected_psn;
    bool heard;
};

struct listener {
    uint32_t process, id; /* id is 0 when free */
    union ibv_gid address;
    uint16_t port;
};

struct fabric {
    pthread_mutex_t lock;
    offset_t heap_end, free_blocks[64];
    uint32_t qpn_counter;
    _Atomic uint32_t process_count, adapter_count, port_counter;
    struct listener listeners[MAX_LISTENERS];
    struct adapter adapters[MAX_ADAPTERS];
    struct process processes[MAX_PROCESSES];
    struct responder responders[MAX_QPS];
};

/* What one side of an rdma_cm connection tells the other. */
struct cm_message {
    enum rdma_cm_event_type event;
    int status;
    uint32_t process, id, psn;
    enum ibv_mtu mtu;
    uint8_t ack_timeout, tos;
    struct sockaddr_in6 source, destination;
    struct rdma_conn_param param;
    uint8_t private_data[256];
};

/* A notice for another process's adapter thread. */
struct mail {
    offset_t next;
    enum {
        MAIL_CQ_EVENT,
        MAIL_QP_EVENT,
        MAIL_QP_CLOSED,
        MAIL_SRQ_LIMIT,
        MAIL_CM
    } type;
    uint32_t handle;
    enum ibv_event_type event;
    struct cm_message cm;
};

extern struct fabric *fabric;
extern int fabric_fd;

static inline void *shared_at(offset_t offset)
{
    return (char *) fabric + offset;
}

static inline offset_t shared_offset(const void *pointer)
{
    return (const char *) pointer - (const char *) fabric;
}

void shared_attach(const char *directory);
void *shared_alloc(size_t size);      /* zeroed; page-aligned from one page up */
offset_t shared_reserve(size_t size); /* untouched pages that are never freed */
void shared_free(void *block, size_t size);
void shared_lock_init(pthread_mutex_t *lock);
void shared_lock(pthread_mutex_t *lock);
void shared_unlock(pthread_mutex_t *lock);
bool process_is_alive(const struct process *process);
void process_wake(struct process *process);
void mail_send(uint32_t process, const struct mail *mail);
bool mail_take(struct process *process, struct mail *mail);

#endif
