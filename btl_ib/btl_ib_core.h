/* The core of ib: reliable, ordered messages and RDMA between the processes of a job.
 *
 * This is its only public header. The BTL opens the core and calls these functions directly.
 * Another component gets the same functions as a table, from mca_btl_ib_core_get, and shares the
 * queues.
 *
 * One lock covers the core. A function runs under it unless its comment says "Without the lock".
 * Handlers and completions are called under it too. Those that run on an MPI thread may release it
 * for a while, and may then call anything, even mca_btl_ib_progress. */
#ifndef MCA_BTL_IB_CORE_H
#define MCA_BTL_IB_CORE_H

#include "opal_config.h"

#include "opal/util/proc.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define BTL_IB_COLD   __attribute__((cold, noinline))
#define BTL_IB_INLINE static inline __attribute__((always_inline))

typedef struct mca_btl_ib_endpoint mca_btl_ib_endpoint_t;

/* Every endpoint starts with this, so that mca_btl_ib_reserve can be inline. */
typedef struct {
    size_t limit; /* a message that is shorter can be written at `message` now */
    char *message;
    struct mca_btl_ib_message *batch; /* the last in the backlog, if more messages may join it */
} mca_btl_ib_slot_t;

/* Open MPI has the lowest tags, and the core the highest. Other components may use those between.
 */
enum {
    BTL_IB_FIRST_FREE_TAG = 0xc0,
    BTL_IB_MATCHING_TAGS = 0xf3, /* pml ib has nine */
    BTL_IB_WINDOW_TAGS = 0xfc,   /* osc ib has two */
    BTL_IB_FIRST_CORE_TAG = 0xfe,
};

/* The message is aligned to eight bytes and writable, and lasts until the handler returns. */
typedef void mca_btl_ib_handler_t(mca_btl_ib_endpoint_t *from, uint8_t tag, void *message,
                                  size_t size);

/* The caller sets the first three fields, and keeps the struct until `done` is called. */
typedef struct mca_btl_ib_completion {
    void (*done)(struct mca_btl_ib_completion *completion);
    bool background; /* as for a handler */
    /* The success of a put or get is told in the middle of polling, on any thread. `done` must then
     * keep the lock, and call neither the core nor Open MPI. */
    bool at_once;
    bool failed; /* the peer was lost first */
    unsigned unfinished;
    mca_btl_ib_endpoint_t *target;
    struct mca_btl_ib_completion *next;
} mca_btl_ib_completion_t;

/* A shorter tail saves no memory. */
enum {
    BTL_IB_SHORTEST_TAIL = 256
};

typedef struct mca_btl_ib_message {
    mca_btl_ib_completion_t completion;
    char *data;
    uint32_t size; /* the caller may lower it */
    /* Optional: bytes that follow `data`, and are read only when the message is posted. */
    uint32_t tail_size;
    const void *tail;
    _Alignas(8) char user[176]; /* the caller's, until it frees the message */
} mca_btl_ib_message_t;

enum {
    /* The peer waits for this message, so it may go past the limit on packets in flight. */
    BTL_IB_URGENT = 1 << 0,
    /* The caller will write to the message again, so the core must keep a copy for replay. */
    BTL_IB_REUSABLE = 1 << 1,
    /* Nothing is lost if the peer finalizes, or this process does, before the message has gone. */
    BTL_IB_DISPENSABLE = 1 << 2,
};

enum {
    BTL_IB_MAX_DEVICES = 16,
    BTL_IB_MAX_KEYS = 6, /* further devices that get connections carry only messages */
};

/* What a peer needs to reach a region: a key for each device that this process was using when it
 * registered the region, and BTL_IB_NO_KEY in the other places. */
#define BTL_IB_NO_KEY UINT32_MAX
typedef struct {
    uint32_t rkeys[BTL_IB_MAX_KEYS];
    uint32_t confirm_puts; /* not 0 if a later write could pass a put, unless a read follows it */
    uint32_t on_anchor;    /* not 0 for a window that was too large to pin on every device */
} mca_btl_ib_keys_t;

_Static_assert(0 == sizeof(mca_btl_ib_keys_t) % 8, "osc/rdma fails with any other handle");

typedef struct {
    mca_btl_ib_keys_t keys;
    uint32_t lkeys[BTL_IB_MAX_DEVICES]; /* by device, or BTL_IB_NO_KEY */
} mca_btl_ib_region_t;

enum {
    BTL_IB_LOCAL_WRITE = 1 << 0,
    BTL_IB_REMOTE_READ = 1 << 1,
    BTL_IB_REMOTE_WRITE = 1 << 2,
    BTL_IB_REMOTE_ATOMIC = 1 << 3, /* marks a window of osc/rdma, which must be pinned */
};

/* The two ends of a put, get or atomic. The core copies what it needs before the call returns. */
typedef struct {
    mca_btl_ib_endpoint_t *endpoint;
    void *local;
    const mca_btl_ib_region_t *region;
    uint64_t remote;
    const mca_btl_ib_keys_t *keys;
    mca_btl_ib_completion_t *completion;
} mca_btl_ib_operation_t;

/* Peers */

/* `on_loss` runs on an MPI thread for each peer that is lost while the job goes on, as under ULFM.
 */
typedef struct mca_btl_ib_watcher {
    void (*on_loss)(struct mca_btl_ib_watcher *watcher, mca_btl_ib_endpoint_t *peer);
    struct mca_btl_ib_watcher *next;
} mca_btl_ib_watcher_t;

/* The caller sets `on_loss`, and keeps the struct until the core is closed. */
void mca_btl_ib_watch_peers(mca_btl_ib_watcher_t *watcher);

/* Without the lock, on an MPI thread. Returns the same endpoint for the same process every time,
 * or NULL if no path leads there. Nothing is connected yet. If another transport could take over,
 * the first call for a host waits until that host has answered, or has failed to. */
mca_btl_ib_endpoint_t *mca_btl_ib_endpoint_get(opal_process_name_t name);
/* With or without the lock. */
opal_process_name_t mca_btl_ib_endpoint_name(const mca_btl_ib_endpoint_t *endpoint);
/* The size of the longest message to this peer. */
size_t mca_btl_ib_max_message(const mca_btl_ib_endpoint_t *endpoint);
/* Without the lock. From now on peers can connect to this process. May be repeated. */
void mca_btl_ib_listen(void);
/* Without the lock. Polls, and runs handlers and completions. Returns the number of events. */
int mca_btl_ib_progress(void);

/* Receiving */

/* Sends the messages with this tag to `handler`. With `background`, the service thread calls it
 * while the program computes, so it must keep the lock and stay away from Open MPI. Otherwise
 * messages wait for an MPI thread. Arrival alone wakes nobody: the sender must call
 * mca_btl_ib_solicit. */
void mca_btl_ib_set_handler(uint8_t tag, mca_btl_ib_handler_t *handler, bool background);
/* For a message that makes no sense. The peer is then reported as lost. */
void mca_btl_ib_reject(mca_btl_ib_endpoint_t *endpoint, const char *what);

/* Sending at once: mca_btl_ib_reserve (below), write the message, mca_btl_ib_commit. The lock must
 * be kept in between, and both must be given the same size. */

/* The part of mca_btl_ib_reserve that is not inline. */
void *mca_btl_ib_reserve_buffer(mca_btl_ib_endpoint_t *endpoint, size_t size);
void mca_btl_ib_commit(mca_btl_ib_endpoint_t *endpoint, uint8_t tag, size_t size);

/* Sending through the backlog, which never refuses */

/* NULL if `size` is over mca_btl_ib_max_message, or the process is out of memory. */
mca_btl_ib_message_t *mca_btl_ib_message_alloc(mca_btl_ib_endpoint_t *endpoint, size_t size);
void mca_btl_ib_message_free(mca_btl_ib_message_t *message);
/* Returns true if the adapter has the message already. Otherwise its completion runs once that is
 * so, or the core frees a message that has none. `flags` are from the enum with BTL_IB_URGENT. */
bool mca_btl_ib_send(mca_btl_ib_endpoint_t *endpoint, mca_btl_ib_message_t *message, uint8_t tag,
                     unsigned flags);
/* For short messages that mca_btl_ib_reserve refuses: puts an empty batch at the end of the
 * backlog. Its messages share its completion, which the caller sets. NULL if the process is out of
 * memory. Only one component may use batches. */
mca_btl_ib_message_t *mca_btl_ib_batch_start(mca_btl_ib_endpoint_t *endpoint);
/* Returns where to write a message, in a batch that is new or is from mca_btl_ib_open_batch. */
char *mca_btl_ib_batch_add(mca_btl_ib_message_t *batch, uint8_t tag, size_t size);
/* Whether a message to this peer would have to wait now. */
bool mca_btl_ib_would_wait(const mca_btl_ib_endpoint_t *endpoint);
/* The bytes that wait in the backlog of one peer, or with NULL of all. */
size_t mca_btl_ib_backlog_bytes(const mca_btl_ib_endpoint_t *endpoint);
/* Wakes the peer's service thread unless it acknowledges all that has been sent to it in 0.25 ms.
 * If this rank stops polling meanwhile, that can take up to 10 ms. */
void mca_btl_ib_solicit(mca_btl_ib_endpoint_t *endpoint);
/* Runs a completion in the next progress call. */
void mca_btl_ib_complete(mca_btl_ib_completion_t *completion);

/* RDMA. A completion means that the data is in place, at whichever end it went to. */

/* With or without the lock. NULL with errno set if the memory cannot be pinned. */
mca_btl_ib_region_t *mca_btl_ib_register(void *base, size_t size, unsigned access);
void mca_btl_ib_deregister(mca_btl_ib_region_t *region);
/* The same for memory that peers read and write until it is deregistered. It leaves room for
 * messages, and says nothing if there is none; errno is then ENOMEM. */
mca_btl_ib_region_t *mca_btl_ib_register_window(void *base, size_t size);
/* With or without the lock. Tells the user of that shortage, once for each host. */
void mca_btl_ib_tell_of_unpinned_window(size_t size);
/* Without a local region, the data goes through a bounce buffer. */
void mca_btl_ib_put(const mca_btl_ib_operation_t *operation, size_t size);
void mca_btl_ib_get(const mca_btl_ib_operation_t *operation, size_t size);
/* On an aligned 64-bit word. The old value goes to the local address, or nowhere if that is NULL.
 */
void mca_btl_ib_fetch_add(const mca_btl_ib_operation_t *operation, uint64_t operand);
void mca_btl_ib_compare_swap(const mca_btl_ib_operation_t *operation, uint64_t compare,
                             uint64_t value);
/* Counts an atomic operation that the caller has sent as a message of its own. */
void mca_btl_ib_count_atomic(mca_btl_ib_endpoint_t *endpoint);

/* The table, and the lock */

/* Waits for a lock that another thread holds. */
void mca_btl_ib_lock_wait(atomic_int *lock);

/* clang-format off */
#define BTL_IB_CORE_CALLS(CALL)                                                                    \
    CALL(lock_wait) CALL(endpoint_get) CALL(endpoint_name) CALL(max_message) CALL(listen)          \
    CALL(progress) CALL(set_handler) CALL(reject) CALL(reserve_buffer) CALL(commit)                \
    CALL(message_alloc) CALL(message_free) CALL(send) CALL(would_wait) CALL(backlog_bytes)         \
    CALL(solicit) CALL(complete) CALL(deregister) CALL(register_window) CALL(put) CALL(get)         \
    CALL(fetch_add) CALL(compare_swap) CALL(watch_peers) CALL(tell_of_unpinned_window)             \
    CALL(count_atomic) CALL(batch_start) CALL(batch_add)
/* clang-format on */
#define BTL_IB_CORE_MEMBER(name) __typeof__(mca_btl_ib_##name) *(name);

enum {
    BTL_IB_CORE_VERSION = 5
};

typedef struct {
    atomic_int *lock;
    __typeof__(mca_btl_ib_register) *register_memory;
    BTL_IB_CORE_CALLS(BTL_IB_CORE_MEMBER)
} mca_btl_ib_core_t;

/* The one symbol that other components look up, with dlsym(RTLD_DEFAULT, ...). Returns NULL unless
 * the core is open and has this BTL_IB_CORE_VERSION. */
__attribute__((visibility("default"))) const mca_btl_ib_core_t *mca_btl_ib_core_get(int version);

/* The BTL's own way to the table. The compiler turns calls through it into direct ones. */
extern __attribute__((visibility("hidden"))) atomic_int mca_btl_ib_core_lock;
#define BTL_IB_CORE_ENTRY(name) .name = mca_btl_ib_##name,
#define BTL_IB_CORE_TABLE                                                                          \
    {                                                                                              \
        .lock = &mca_btl_ib_core_lock, .register_memory = mca_btl_ib_register,                     \
        BTL_IB_CORE_CALLS(BTL_IB_CORE_ENTRY)                                                       \
    }

/* The hot path */

BTL_IB_INLINE bool mca_btl_ib_try_lock(const mca_btl_ib_core_t *core)
{
    return 0 == atomic_exchange_explicit(core->lock, 1, memory_order_acquire);
}

BTL_IB_INLINE void mca_btl_ib_lock(const mca_btl_ib_core_t *core)
{
    if (OPAL_UNLIKELY(!mca_btl_ib_try_lock(core))) {
        core->lock_wait(core->lock);
    }
}

BTL_IB_INLINE void mca_btl_ib_unlock(const mca_btl_ib_core_t *core)
{
    atomic_store_explicit(core->lock, 0, memory_order_release);
}

/* Returns where to write a message that mca_btl_ib_commit will post, or NULL if it has to wait. */
BTL_IB_INLINE void *mca_btl_ib_reserve(const mca_btl_ib_core_t *core,
                                       mca_btl_ib_endpoint_t *endpoint, size_t size)
{
    const mca_btl_ib_slot_t *slot = (const mca_btl_ib_slot_t *) endpoint;
    if (OPAL_UNLIKELY(size >= slot->limit)) {
        return core->reserve_buffer(endpoint, size);
    }
    if (NULL == slot->message) {
        __builtin_unreachable(); /* spares the caller its test */
    }
    return slot->message;
}

/* From 2 KiB on, glibc before 2.39 would use a string instruction, which on AMD's Zen 3 and 4 is
 * several times slower unless both ends are aligned. */
__attribute__((noinline, unused)) static void mca_btl_ib_copy_in_pieces(char *to, const char *from,
                                                                        size_t size)
{
    for (size_t piece; size > 0; to += piece, from += piece, size -= piece) {
        piece = size < 2048 ? size : 2048;
        __asm__("" : "+r"(piece)); /* or the compiler would use that instruction itself */
        memcpy(to, from, piece);
    }
}

/* For data on its way into or out of a packet. Most messages are a few words, for which two
 * overlapping moves cost less than a call. */
BTL_IB_INLINE void mca_btl_ib_copy(char *to, const char *from, size_t size)
{
    if (OPAL_LIKELY(size - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size - 4 < 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size > 0) {
        mca_btl_ib_copy_in_pieces(to, from, size);
    }
}

/* For a window. A word goes by one load and one store, without a call. The C library may store it
 * twice. */
BTL_IB_INLINE void mca_btl_ib_copy_once(void *to, const void *from, size_t size)
{
    if (8 == size) {
        memcpy(to, from, 8);
    } else if (4 == size) {
        memcpy(to, from, 4);
    } else {
        memmove(to, from, size);
    }
}

enum {
    BTL_IB_LONGEST_IN_BATCH = 344
};

/* The batch that a message of this size can join now, or NULL. */
BTL_IB_INLINE mca_btl_ib_message_t *mca_btl_ib_open_batch(const mca_btl_ib_endpoint_t *endpoint,
                                                          size_t size)
{
    mca_btl_ib_message_t *batch = ((const mca_btl_ib_slot_t *) endpoint)->batch;
    return NULL != batch && batch->size + size <= BTL_IB_LONGEST_IN_BATCH ? batch : NULL;
}

/* For the BTL alone, which owns the core. All run without the lock. */

typedef struct {
    bool named;       /* the user asked for ib, and wants to hear why it cannot be used */
    bool spans_hosts; /* so that the job would miss ib */
    /* Returns what that process published at start-up, for the core to free. */
    bool (*fetch_record)(opal_process_name_t name, void **bytes, size_t *size);
    /* Whether another transport would carry the peers that get no endpoint. Optional. */
    bool (*has_fallback)(void);
    /* Gets the reason why no port is usable, if the user has not been told. */
    void (*on_no_port)(const char *reason);
    /* Called on an MPI thread with one line for the user. If this returns, whatever waits for the
     * peer completes as failed. Without a peer, the core itself cannot go on. */
    void (*on_fault)(mca_btl_ib_endpoint_t *peer, const char *line);
} mca_btl_ib_owner_t;

/* Opens the ports that the settings allow. Returns the record to publish, or NULL. */
void *mca_btl_ib_open(const mca_btl_ib_owner_t *owner, size_t *record_size);
/* Whether libibverbs lists any device. */
bool mca_btl_ib_has_device(void);
/* Keeps locked memory and queue pairs free for a connection to each of so many peers. */
void mca_btl_ib_expect_peers(unsigned count);
/* Waits until every living peer has what was sent to it, and frees everything. */
void mca_btl_ib_close(void);
/* Reports a fault of the core, which names the resource that the last refused registration lacked.
 */
void mca_btl_ib_give_up_pinning(const char *event);
/* The speed of the best port, in Mbit/s. */
uint32_t mca_btl_ib_speed(void);

typedef struct {
    const char *name, *help;
    bool is_level; /* it can fall too */
} mca_btl_ib_counter_t;

/* Counters are numbered from 0. The first call returns false past the last one. */
bool mca_btl_ib_counter_describe(int index, mca_btl_ib_counter_t *counter);
unsigned long long mca_btl_ib_counter_value(int index);

#endif
