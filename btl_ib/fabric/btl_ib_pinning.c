#include "btl_ib/fabric/btl_ib_pinning.h"

#include "btl_ib/fabric/btl_ib_receives.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    HEADROOM = 2 << 20,
    QUEUES_PER_DEVICE = 512 << 10
};

static uint64_t limit;

static bool exempt_from_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {{0}};
    return 0 == syscall(SYS_capget, &header, held)
           && (held[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

static uint64_t stated_limit(void)
{
    struct rlimit stated;
    return 0 != getrlimit(RLIMIT_MEMLOCK, &stated) || RLIM_INFINITY == stated.rlim_cur
               ? UINT64_MAX
               : stated.rlim_cur;
}

void mca_btl_ib_pinning_open(void)
{
    limit = exempt_from_limit() ? UINT64_MAX : stated_limit();
#if BTL_IB_HAVE_FORK_QUERY
    if (IBV_FORK_DISABLED != ibv_is_fork_initialized()) {
        return; /* the kernel copies pinned pages at fork, or someone has done this already */
    }
#endif
    /* Keeps registered pages out of a child, so that copy-on-write never takes them from us. */
    if (0 != ibv_fork_init()) {
        mca_btl_ib_say_once_per_host(
            "fork, system and popen may corrupt transfers in flight: this kernel does not protect "
            "pinned pages, and another library registered memory first. Set RDMAV_FORK_SAFE=1.");
    }
}

uint64_t mca_btl_ib_pinning_limit(void)
{
    return limit;
}

uint64_t mca_btl_ib_pinning_needed(int devices)
{
    /* A slab to receive in, as much to send from, and the adapter's own queues. */
    uint64_t buffers = 2ULL * BTL_IB_SLAB_BUFFERS * mca_btl_ib_settings.buffer_size;
    return devices * (buffers + QUEUES_PER_DEVICE);
}

uint64_t mca_btl_ib_pinning_allowance(void)
{
    return limit - MIN(limit / 2, HEADROOM);
}

bool mca_btl_ib_may_pin(uint64_t bytes)
{
    return mca_btl_ib_fabric.totals.pinned_bytes + bytes <= mca_btl_ib_pinning_allowance();
}

void mca_btl_ib_append_limit_advice(mca_btl_ib_text_t *text)
{
    uint64_t stated = stated_limit();
    if (UINT64_MAX == stated) {
        mca_btl_ib_append(text, "Locked memory has no limit here, so the host or its adapter has "
                                "run out; run fewer ranks per host.");
        return;
    }
    mca_btl_ib_append(text,
                      "The locked-memory limit (ulimit -l) is %llu KiB. Ranks inherit it from the "
                      "batch system's daemon or from sshd: set LimitMEMLOCK=infinity in that "
                      "service, or memlock unlimited in /etc/security/limits.conf.",
                      (unsigned long long) stated >> 10);
}

struct ibv_mr *mca_btl_ib_pin(mca_btl_ib_device_t *device, void *base, size_t size, int access)
{
    struct ibv_mr *mr = ibv_reg_mr(device->pd, base, size, access);
    if (NULL != mr) {
        mca_btl_ib_fabric.totals.registrations += 1;
        mca_btl_ib_fabric.totals.pinned_bytes += size;
    }
    return mr;
}

void mca_btl_ib_unpin(struct ibv_mr *mr)
{
    mca_btl_ib_fabric.totals.pinned_bytes -= mr->length;
    ibv_dereg_mr(mr);
}

struct ibv_mr *mca_btl_ib_pin_new(mca_btl_ib_device_t *device, size_t size, int access,
                                  mca_btl_ib_cause_t *cause)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (MAP_FAILED == base) {
        mca_btl_ib_failed(cause, "mmap", errno);
        return NULL;
    }
    struct ibv_mr *mr = mca_btl_ib_pin(device, base, size, access);
    if (NULL == mr) {
        mca_btl_ib_failed(cause, "ibv_reg_mr", errno);
        munmap(base, size);
    }
    return mr;
}

void mca_btl_ib_unpin_and_free(struct ibv_mr *mr)
{
    if (NULL != mr) {
        void *base = mr->addr;
        size_t size = mr->length;
        mca_btl_ib_unpin(mr);
        munmap(base, size);
    }
}
