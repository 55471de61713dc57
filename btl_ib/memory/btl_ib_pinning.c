#include "btl_ib/memory/btl_ib_pinning.h"

#include "btl_ib/btl_ib_core.h"
#include "btl_ib/memory/btl_ib_keys.h"

#include <errno.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_BUFFERS = 64, /* to receive in and to send from */
    QUEUES_PER_DEVICE = 512 << 10,
    /* The least that a message connection locks: its queues, and without an SRQ its receives. */
    CONNECTION_BYTES = 40 << 10,
    CONNECTION_RECEIVES = 4,
    CONNECTION_REGIONS = 2,
    LOOPBACK_QUEUE_PAIRS = 2, /* for atomics in a rank's own window */
    /* Kept free for send and receive buffers. */
    BUFFER_BYTES = 2 << 20,
    BUFFER_REGIONS = 64,
    HOLD_BACK_SECONDS = 2,
};

/* The inode of the first user namespace, which is the same on every kernel. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

static struct {
    uint64_t limit;
    atomic_llong queue_bytes;
    atomic_int expected_peers, most_connections, message_connections;
    _Atomic time_t hold_back_until;
    pthread_mutex_t shortage_lock;
    mca_btl_ib_shortage_t shortage;
} budget = {.shortage_lock = PTHREAD_MUTEX_INITIALIZER};

/* The kernel asks for CAP_IPC_LOCK in the first user namespace, while capget answers for the
 * current one. A rootless container has the capability, and the limit binds it all the same. */
static bool exempt_from_limit(void)
{
    struct stat namespace;
    if (0 == stat("/proc/self/ns/user", &namespace) && FIRST_USER_NAMESPACE != namespace.st_ino) {
        return false;
    }
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {{0}};
    return 0 == syscall(SYS_capget, &header, held)
           && (held[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

void mca_btl_ib_pinning_open(void)
{
    struct rlimit stated;
    bool binds = !exempt_from_limit() && 0 == getrlimit(RLIMIT_MEMLOCK, &stated)
                 && RLIM_INFINITY != stated.rlim_cur;
    budget.limit = binds ? stated.rlim_cur : UINT64_MAX;
    budget.expected_peers = 0;
    budget.most_connections = INT_MAX;
    budget.hold_back_until = 0;
}

uint64_t mca_btl_ib_pinning_limit(void)
{
    return budget.limit;
}

uint64_t mca_btl_ib_pinning_needed(int devices)
{
    return devices
           * (FIRST_BUFFERS * (uint64_t) mca_btl_ib_settings.buffer_size + QUEUES_PER_DEVICE);
}

void mca_btl_ib_expect_peers(unsigned count)
{
    budget.expected_peers = (int) count;
}

unsigned mca_btl_ib_expected_peers(void)
{
    return budget.expected_peers;
}

void mca_btl_ib_limit_connections(unsigned count)
{
    budget.most_connections = (int) count;
}

static int expected_connections(void)
{
    return MIN(budget.expected_peers, budget.most_connections);
}

unsigned mca_btl_ib_connections_to_come(void)
{
    return MAX(expected_connections() - budget.message_connections, 0);
}

void mca_btl_ib_count_queue_bytes(int64_t bytes)
{
    budget.queue_bytes += bytes;
}

void mca_btl_ib_count_message_connections(int change)
{
    budget.message_connections += change;
}

unsigned mca_btl_ib_message_connections(void)
{
    return budget.message_connections;
}

static uint64_t locked_bytes(void)
{
    return mca_btl_ib_fabric.totals.pinned_bytes + budget.queue_bytes;
}

/* Where connections to all peers could never fit, the job can only be one that talks to few of
 * them, and half of the capacity is kept. */
static uint64_t kept_for_connections(uint64_t each, uint64_t capacity)
{
    unsigned to_come = mca_btl_ib_connections_to_come();
    return expected_connections() * each <= capacity ? to_come * each
                                                     : MIN(to_come * each, capacity / 2);
}

static uint64_t bytes_of_connection(void)
{
    uint64_t each = CONNECTION_BYTES;
    if (!(mca_btl_ib_fabric.addresses[0].wire.flags & BTL_IB_ADDRESS_HAS_SRQ)) {
        each += CONNECTION_RECEIVES * mca_btl_ib_settings.buffer_size;
    }
    return each;
}

static uint64_t bytes_kept_for_connections(void)
{
    return kept_for_connections(bytes_of_connection(), budget.limit - budget.limit / 4);
}

uint64_t mca_btl_ib_pinning_allowance(void)
{
    if (UINT64_MAX == budget.limit) {
        return UINT64_MAX;
    }
    uint64_t kept = bytes_kept_for_connections() + MIN(budget.limit / 2, BUFFER_BYTES);
    return budget.limit - MIN(kept, budget.limit);
}

/* An adapter's limits hold for all ranks of the host together. */
static uint64_t share_of(int limit)
{
    return (uint64_t) limit / (opal_process_info.num_local_peers + 1);
}

unsigned mca_btl_ib_affordable_connections(void)
{
    uint64_t count = MIN(budget.limit / 2 / bytes_of_connection(), INT_MAX);
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        const mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        uint64_t share = share_of(device->limits.max_qp), taken = device->queue_pairs;
        count = device->stands_by ? count : MIN(count, share - MIN(taken, share));
    }
    return count;
}

static bool refuse(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device)
{
    mca_btl_ib_shortage_t shortage = {.resource = resource};
    if (BTL_IB_LOCKED_MEMORY == resource) {
        shortage.held = locked_bytes() >> 10;
        shortage.limit = budget.limit >> 10;
    } else if (BTL_IB_REGIONS == resource) {
        shortage.held = device->regions;
        shortage.limit = device->limits.max_mr;
    } else if (BTL_IB_QUEUE_PAIRS == resource) {
        shortage.held = device->queue_pairs;
        shortage.limit = device->limits.max_qp;
    }
    pthread_mutex_lock(&budget.shortage_lock);
    budget.shortage = shortage;
    pthread_mutex_unlock(&budget.shortage_lock);
    return false;
}

static bool has_room_for_regions(int count, bool spare_buffers)
{
    for (int i = 0; i < mca_btl_ib_fabric.device_count; ++i) {
        const mca_btl_ib_device_t *device = &mca_btl_ib_fabric.devices[i];
        uint64_t share = share_of(device->limits.max_mr);
        uint64_t kept = kept_for_connections(CONNECTION_REGIONS, share / 2)
                        + (spare_buffers ? MIN(share / 4, BUFFER_REGIONS) : 0);
        if (!device->stands_by && device->regions + count + kept > share) {
            return refuse(BTL_IB_REGIONS, device);
        }
    }
    return true;
}

bool mca_btl_ib_may_pin(uint64_t bytes)
{
    if (0 != budget.hold_back_until && time(NULL) <= budget.hold_back_until) {
        return false;
    }
    return locked_bytes() + bytes <= mca_btl_ib_pinning_allowance()
               ? has_room_for_regions(0 != bytes, true)
               : refuse(BTL_IB_LOCKED_MEMORY, NULL);
}

bool mca_btl_ib_may_pin_buffers(uint64_t bytes)
{
    return locked_bytes() + bytes <= budget.limit - bytes_kept_for_connections()
               ? has_room_for_regions(1, false)
               : refuse(BTL_IB_LOCKED_MEMORY, NULL);
}

bool mca_btl_ib_may_add_queue_pair(const mca_btl_ib_device_t *device)
{
    uint64_t share = share_of(device->limits.max_qp);
    return device->queue_pairs + 1 + LOOPBACK_QUEUE_PAIRS + kept_for_connections(1, share) <= share
           || refuse(BTL_IB_QUEUE_PAIRS, device);
}

void mca_btl_ib_hold_back_pinning(void)
{
    budget.hold_back_until = time(NULL) + HOLD_BACK_SECONDS;
}

/* Every verb says only ENOMEM, whatever it lacks. */
void mca_btl_ib_note_shortage(mca_btl_ib_resource_t resource, const mca_btl_ib_device_t *device,
                              uint64_t bytes)
{
    bool at_count = BTL_IB_REGIONS == resource       ? device->regions >= device->limits.max_mr
                    : BTL_IB_QUEUE_PAIRS == resource ? device->queue_pairs >= device->limits.max_qp
                                                     : false;
    /* Other libraries may have locked memory too, so being near the limit is enough. */
    bool near_limit = locked_bytes() + bytes > budget.limit / 2;
    refuse(near_limit && !at_count ? BTL_IB_LOCKED_MEMORY : resource, device);
}

mca_btl_ib_shortage_t mca_btl_ib_last_shortage(void)
{
    pthread_mutex_lock(&budget.shortage_lock);
    mca_btl_ib_shortage_t shortage = budget.shortage;
    pthread_mutex_unlock(&budget.shortage_lock);
    return shortage;
}

/* Some mlx5 devices refuse memory without relaxed ordering, and no attribute says so. */
static struct ibv_mr *register_memory(mca_btl_ib_device_t *device, void *base, size_t size,
                                      int access)
{
    if (!device->relaxed_only) {
        struct ibv_mr *mr = ibv_reg_mr(device->pd, base, size, access);
        if (NULL != mr || EOPNOTSUPP != errno) {
            return mr;
        }
    }
    struct ibv_mr *mr = ibv_reg_mr(device->pd, base, size, access | IBV_ACCESS_RELAXED_ORDERING);
    if (NULL != mr) {
        device->relaxed_only = true;
    }
    return mr;
}

struct ibv_mr *mca_btl_ib_pin(mca_btl_ib_device_t *device, void *base, size_t size, int access)
{
    struct ibv_mr *mr = register_memory(device, base, size, access);
    if (NULL != mr && !mca_btl_ib_keys_add(mr, access)) {
        ibv_dereg_mr(mr);
        errno = ENOMEM;
        return NULL;
    }
    if (NULL != mr) {
        device->regions += 1;
        mca_btl_ib_fabric.totals.registrations += 1;
        mca_btl_ib_fabric.totals.pinned_bytes += size;
    } else if (ENOMEM == errno || EAGAIN == errno) {
        mca_btl_ib_note_shortage(BTL_IB_REGIONS, device, size);
    }
    return mr;
}

void mca_btl_ib_unpin(struct ibv_mr *mr)
{
    mca_btl_ib_device_t *device = mca_btl_ib_fabric.devices;
    while (mr->context != device->context) {
        ++device;
    }
    device->regions -= 1;
    mca_btl_ib_fabric.totals.pinned_bytes -= mr->length;
    mca_btl_ib_keys_remove(mr);
    ibv_dereg_mr(mr);
}
