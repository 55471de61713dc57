/* Moving bytes to and from another process. Each function returns false if that process died. */
#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "model.h"

#define WORD 8

/* The pieces of the packet's local buffers that hold its bytes from `start` to `end`. */
static int slice(const struct packet *packet, uint64_t start, uint64_t end, struct iovec *pieces)
{
    int count = 0;
    uint64_t at = 0;
    for (const struct ibv_sge *sge = packet->sges; sge < packet->sges + packet->sge_count; sge++) {
        uint64_t low = MAX(at, start), high = MIN(at + sge->length, end);
        if (low < high) {
            pieces[count++] = (struct iovec){pointer(sge->addr + low - at), high - low};
        }
        at += sge->length;
    }
    return count;
}

void packet_gather(const struct packet *packet, void *buffer)
{
    char *to = buffer;
    for (const struct ibv_sge *sge = packet->sges; sge < packet->sges + packet->sge_count; sge++) {
        to = mempcpy(to, pointer(sge->addr), sge->length);
    }
}

/* A direct system call, because sanitizers would take it for an access by this thread. */
static bool cross(const struct process *process, bool write, const struct iovec *local,
                  int local_count, const struct iovec *remote, int remote_count)
{
    long length = 0;
    for (int i = 0; i < local_count; i++) {
        length += (long) local[i].iov_len;
    }
    long moved = syscall(write ? SYS_process_vm_writev : SYS_process_vm_readv, process->pid, local,
                         local_count, remote, remote_count, 0);
    if (moved < 0 && EFAULT != errno && ESRCH != errno) {
        give_up("cannot reach the memory of process %d: %s", process->pid, strerror(errno));
    }
    if (moved != length && (moved >= 0 || EFAULT == errno) && process_is_alive(process)) {
        broken_rule("stale-registration", "registered memory is gone, at %p here or at %p on %s",
                    local[0].iov_base, remote[0].iov_base, process->host);
    }
    return moved == length;
}

/* libc stores a short copy twice, which can raise again a flag that its reader has just cleared.
 * An adapter stores each byte once. */
static void place(void *to, const void *from, size_t length)
{
    atomic_thread_fence(memory_order_release);
    if (WORD == length) {
        memcpy(to, from, WORD);
    } else {
        memcpy(to, from, length);
    }
}

/* Moves the local pieces, one after the other, to or from `offset` bytes into the remote range. */
static bool move(const struct remote *remote, uint64_t offset, bool write,
                 const struct iovec *pieces, int count)
{
    struct iovec range = {pointer(remote->address + offset), 0};
    for (int i = 0; i < count; i++) {
        range.iov_len += pieces[i].iov_len;
    }
    /* Large transfers always take the system call, so that they cost the same for everyone. So do
     * the reads of a rendezvous: moving its buffer to a file would keep it out of a cache. */
    if (model.fast && range.iov_len <= (write ? SMALL_TRANSFER : SMALL_TRANSFER / 2)) {
        const struct region *region = remote->region;
        if (0 != region->alias) {
            char *at = shared_at(region->alias + remote->address + offset - region->start);
            for (int i = 0; i < count; at += pieces[i++].iov_len) {
                place(write ? at : pieces[i].iov_base, write ? pieces[i].iov_base : at,
                      pieces[i].iov_len);
            }
            return true;
        }
        alias_note_access(remote);
    }
    return 0 == count || cross(remote->process, write, pieces, count, &range, 1);
}

static bool write_piece(const struct remote *remote, const struct packet *packet, uint64_t start,
                        uint64_t end)
{
    struct iovec pieces[MAX_SGE];
    if (0 != packet->pause) {
        sleep_for(packet->pause);
    }
    return move(remote, start, true, pieces, slice(packet, start, end, pieces));
}

bool remote_write(const struct remote *remote, const struct packet *packet, bool in_order)
{
    static uint64_t writes;
    uint64_t end = packet->length, tail = end - MIN(end, WORD), head = MIN(tail, 2 * WORD);
    if (!in_order && !model.fast) {
        /* The end lands first; then the start or the middle, in turn. */
        bool ends_first = 0 != (model.seed + writes++) % 2;
        return write_piece(remote, packet, tail, end)
               && (!ends_first || write_piece(remote, packet, 0, head))
               && write_piece(remote, packet, head, tail)
               && (ends_first || write_piece(remote, packet, 0, head));
    }
    if (0 != packet->pause) {
        return write_piece(remote, packet, 0, tail) && write_piece(remote, packet, tail, end);
    }
    /* One copy may store its bytes in any order, so the last word is a copy of its own. */
    struct iovec pieces[2 * MAX_SGE];
    int count = slice(packet, 0, tail, pieces);
    count += slice(packet, tail, end, pieces + count);
    return move(remote, 0, true, pieces, count);
}

bool remote_read(const struct remote *remote, const struct packet *packet)
{
    struct iovec pieces[MAX_SGE];
    return move(remote, 0, false, pieces, slice(packet, 0, packet->length, pieces));
}

/* A read and a write under the adapter's lock: neither a CPU nor another adapter is kept out. */
bool remote_atomic(const struct remote *remote, const struct packet *packet,
                   struct adapter *adapter)
{
    uint64_t before = 0, after;
    shared_lock(&adapter->atomic_lock);
    bool alive = move(remote, 0, false, &(struct iovec){&before, WORD}, 1);
    bool add = IBV_WR_ATOMIC_FETCH_AND_ADD == packet->opcode;
    if (alive && (add || before == packet->compare_add)) {
        after = add ? before + packet->compare_add : packet->swap;
        alive = move(remote, 0, true, &(struct iovec){&after, WORD}, 1);
    }
    shared_unlock(&adapter->atomic_lock);
    memcpy(pointer(packet->sges[0].addr), &before, WORD);
    return alive;
}

bool remote_scatter(const struct process *process, const struct receive *receive, const void *grh,
                    const struct packet *packet)
{
    struct iovec local[MAX_SGE + 1] = {{(void *) grh, GRH_SIZE}}, remote[MAX_SGE];
    int count = NULL != grh;
    count += slice(packet, 0, packet->length, local + count);
    for (unsigned i = 0; i < receive->sge_count; i++) {
        remote[i] = (struct iovec){pointer(receive->sges[i].addr), receive->sges[i].length};
    }
    return 0 == count || cross(process, true, local, count, remote, (int) receive->sge_count);
}
