/* For --fast: moves busy registrations onto pages of the shared file, so that peers reach them
 * without a system call. Otherwise a small write would cost several sends, unlike on an adapter. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

enum {
    BUSY_ACCESSES = 16,
    MAX_ALIAS = 64 << 20
};

void alias_note_access(const struct remote *remote)
{
    if (remote->region->small_accesses < BUSY_ACCESSES
        && BUSY_ACCESSES == ++remote->region->small_accesses) {
        remote->process->wants_alias = true;
    }
}

static offset_t move_pages(uint64_t start, uint64_t end)
{
    offset_t offset = shared_reserve(end - start);
    memcpy(shared_at(offset), pointer(start), end - start);
    /* A direct call, so that the program's memory hooks see no change. */
    if (-1
        == syscall(SYS_mmap, start, end - start, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                   fabric_fd, offset)) {
        give_up("cannot remap a registration: %s", strerror(errno));
    }
    return offset;
}

/* Where these pages are in the shared file, after moving them there if they are plain memory. */
static offset_t share_pages(uint64_t start, uint64_t end)
{
    struct stat file;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (NULL == maps || 0 != fstat(fabric_fd, &file)) {
        give_up("cannot read /proc/self/maps: %s", strerror(errno));
    }
    offset_t result = 0;
    for (char line[PATH_MAX], *at; 0 == result && NULL != fgets(line, sizeof(line), maps);) {
        uint64_t low = strtoull(line, &at, 16), high = strtoull(at + 1, &at, 16);
        if (start < low || end > high) {
            continue;
        }
        const char *mode = at + 1;
        uint64_t offset = strtoull(mode + 4, &at, 16);
        const char *inode = at + 1 + strcspn(at + 1, " ");
        if (0 == strncmp(mode, "rw-s", 4) && file.st_ino == strtoull(inode, NULL, 10)) {
            result = offset + (start - low);
        } else if (0 == strncmp(mode, "rw-p", 4) && NULL == strstr(line, "[stack]")) {
            result = move_pages(start, end);
        }
    }
    (void) fclose(maps);
    return result;
}

/* Only in the main thread: a store that it made while another moved the pages would be lost. */
void alias_busy_regions(void)
{
    if (syscall(SYS_gettid) != getpid()) {
        return;
    }
    model.self->wants_alias = false;
    for (unsigned i = 0; i < model.device_count; i++) {
        shared_lock(&model.self->inbound[i].lock);
    }
    FOR_EACH(struct ibv_mr, mr, OBJECT_MR)
    {
        struct region *region = &model.regions[mr->lkey % MAX_REGIONS];
        if (BUSY_ACCESSES == region->small_accesses && region->length <= MAX_ALIAS) {
            region->small_accesses++;
            uint64_t page = getpagesize(), skipped = region->start % page;
            offset_t offset = share_pages(region->start - skipped,
                                          roundup(region->start + region->length, page));
            region->alias = 0 == offset ? 0 : offset + skipped;
            trace("alias address=%p length=%zu shared=%d", mr->addr, mr->length, 0 != offset);
        }
    }
    for (unsigned i = 0; i < model.device_count; i++) {
        shared_unlock(&model.self->inbound[i].lock);
    }
}
