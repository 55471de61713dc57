/* A write to memory with relaxed ordering that is acknowledged, and still on its way through the
 * target's bus. Later relaxed writes pass it. A read, a strict write or a completion does not. */
#include "model.h"

/* Shorter writes are what a program polls for, and holding those would only slow it down. */
#define SHORTEST_HELD 1024

void held_write_land(struct process *process, unsigned device)
{
    struct held_write *held = &process->inbound[device].held;
    if (0 != held->until) {
        held->until = 0;
        struct packet word = {.length = sizeof(held->word),
                              .sge_count = 1,
                              .sges = {{(uintptr_t) &held->word, sizeof(held->word), 0}}};
        remote_write(&(struct remote){process, shared_at(held->region), held->address}, &word,
                     true);
    }
}

bool relaxed_write(const struct remote *remote, unsigned device, const struct packet *packet)
{
    struct held_write *held = &remote->process->inbound[device].held;
    if (0 == packet->hold || 0 != held->until || 1 != packet->sge_count
        || packet->length < SHORTEST_HELD) {
        return remote_write(remote, packet, false);
    }
    struct packet rest = *packet;
    rest.sges[0].length = rest.length -= sizeof(held->word);
    *held = (struct held_write){.until = now() + packet->hold,
                                .address = remote->address + rest.length,
                                .region = shared_offset(remote->region)};
    memcpy(&held->word, pointer(rest.sges[0].addr + rest.length), sizeof(held->word));
    process_wake(remote->process);
    return remote_write(remote, &rest, false);
}

uint64_t held_writes_run_timers(void)
{
    uint64_t next = NEVER;
    for (unsigned i = 0; model.faulty && i < model.device_count; i++) {
        shared_lock(&model.self->inbound[i].lock);
        uint64_t until = model.self->inbound[i].held.until;
        if (now() >= until) {
            held_write_land(model.self, i);
        } else {
            next = MIN(next, until);
        }
        shared_unlock(&model.self->inbound[i].lock);
    }
    return next;
}
