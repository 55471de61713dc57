/* Protection domains and registrations. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

#undef ibv_reg_mr

/* A key is a generation above a table index; this bit between them tells rkeys from lkeys. */
#define REMOTE_KEY MAX_REGIONS

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    LOCKED;
    struct ibv_pd *pd = object_create(OBJECT_PD, sizeof(*pd), context, 0);
    if (NULL != pd) {
        *pd = (struct ibv_pd){context, object_of(pd)->handle};
        object_of(context)->users++;
    }
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    LOCKED;
    if (0 != object_of(pd)->users) {
        return errno = EBUSY;
    }
    object_of(pd->context)->users--;
    object_destroy(pd);
    return 0;
}

uint32_t lkey_of_rkey(uint32_t rkey)
{
    return rkey ^ REMOTE_KEY;
}

struct region *region_find(const struct process *owner, uint32_t pd, uint32_t lkey,
                           uint64_t address, uint64_t length, unsigned access, const char **why)
{
    struct region *region = (struct region *) shared_at(owner->regions) + lkey % MAX_REGIONS;
    if (0 == lkey || lkey != region->lkey || pd != region->pd) {
        *why = "the key names no registration of this protection domain";
    } else if (address < region->start || length > region->length
               || address - region->start > region->length - length) {
        *why = "the range is outside the registration";
    } else if (access != (region->access & access)) {
        *why = "the registration lacks an access flag";
    } else if (watch_finds_change(owner, region, address, length)) {
        broken_rule("stale-registration",
                    "the pages at %#" PRIx64 " on %s changed after they were registered", address,
                    owner->host);
    } else {
        return region;
    }
    return NULL;
}

uint32_t sges_check(const struct ibv_pd *pd, const struct ibv_sge *sges, int count, unsigned access)
{
    uint64_t total = 0;
    for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
        const char *why;
        if (0 != sge->length
            && NULL
                   == region_find(model.self, pd->handle, sge->lkey, sge->addr, sge->length, access,
                                  &why)) {
            broken_rule("local-key", "%u bytes at %#" PRIx64 " with lkey %#x: %s", sge->length,
                        sge->addr, sge->lkey, why);
        }
        total += sge->length;
    }
    return MIN(total, UINT32_MAX);
}

static struct region *free_region(void)
{
    static uint32_t next;
    for (unsigned tried = 0; tried < MAX_REGIONS; tried++) {
        /* Trying the first slots often keeps the table's touched pages few. */
        next = next >= 2 * model.counts.mrs + 16 ? 0 : (next + 1) % MAX_REGIONS;
        if (0 == model.regions[next].lkey) {
            return &model.regions[next];
        }
    }
    return NULL;
}

static void trace_registration(const struct ibv_mr *mr, unsigned access)
{
#define FLAG(bit, name) (0 != (access & IBV_ACCESS_##bit) ? "," name : "")
    char flags[128];
    (void) snprintf(flags, sizeof(flags), "%s%s%s%s%s", FLAG(LOCAL_WRITE, "local_write"),
                    FLAG(REMOTE_WRITE, "remote_write"), FLAG(REMOTE_READ, "remote_read"),
                    FLAG(REMOTE_ATOMIC, "remote_atomic"),
                    FLAG(RELAXED_ORDERING, "relaxed_ordering"));
#undef FLAG
    trace("reg_mr device=%s address=%p length=%zu access=%s", mr->context->device->name, mr->addr,
          mr->length, '\0' == flags[0] ? "none" : flags + 1);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    bool writable = 0 != (access & IBV_ACCESS_LOCAL_WRITE);
    if (iova != (uintptr_t) addr || 0 != (access & IBV_ACCESS_ON_DEMAND)) {
        return fail_with(EOPNOTSUPP);
    }
    if (0 == length
        || (!writable && 0 != (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)))) {
        return fail_with(EINVAL);
    }
    if (adapter_of(pd->context)->relaxed_only && 0 == (access & IBV_ACCESS_RELAXED_ORDERING)) {
        return fail_with(EOPNOTSUPP);
    }
    take_time("mr", pd->context, length);
    LOCKED;
    struct device *device = device_of(pd->context);
    struct region *region = free_region();
    if (NULL == region || device->mrs >= device->adapter->max_mr) {
        return fail_with(ENOMEM);
    }
    size_t page = getpagesize(), first = iova - iova % page;
    size_t span = roundup(iova + length, page) - first;
    struct ibv_mr *mr = object_create(OBJECT_MR, sizeof(*mr), pd->context, span);
    if (NULL == mr) {
        return NULL;
    }
    /* Faults the pages in as pinning does, and fails where pinning would. */
    int populate = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (0 != syscall(SYS_madvise, first, span, populate)) {
        object_destroy(mr);
        return fail_with(EFAULT);
    }
    uint32_t generation = 1 + (model.process * 251 + model.counts.registrations++) % 0xffff;
    uint32_t lkey = generation << 16 | (region - model.regions);
    shared_lock(inbound_lock(pd->context));
    *region = (struct region){
        .start = iova, .length = length, .lkey = lkey, .pd = pd->handle, .access = access};
    shared_unlock(inbound_lock(pd->context));
    watch_pages(region);
    *mr = (struct ibv_mr){pd->context,      pd, addr, length, object_of(mr)->handle, lkey,
                          lkey | REMOTE_KEY};
    object_of(pd)->users++;
    device->mrs++;
    model.counts.mrs++;
    model.counts.relaxed_registrations += 0 != (access & IBV_ACCESS_RELAXED_ORDERING);
    trace_registration(mr, access);
    return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t) addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    LOCKED;
    trace("dereg_mr device=%s address=%p length=%zu", mr->context->device->name, mr->addr,
          mr->length);
    shared_lock(inbound_lock(mr->context));
    held_write_land(model.self, device_of(mr->context)->index);
    model.regions[mr->lkey % MAX_REGIONS].lkey = 0;
    watch_end(&model.regions[mr->lkey % MAX_REGIONS]);
    shared_unlock(inbound_lock(mr->context));
    object_of(mr->pd)->users--;
    device_of(mr->context)->mrs--;
    model.counts.mrs--;
    object_destroy(mr);
    return 0;
}
