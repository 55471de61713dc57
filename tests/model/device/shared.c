/* The shared file: mapping it, its heap, its locks and mail. */
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

/* The file is sparse, so only the pages in use cost memory. */
#define FILE_SIZE ((size_t) 1 << (sizeof(void *) > 4 ? 33 : 29))
#define SPINS     200

struct fabric *fabric;
int fabric_fd;

void shared_attach(const char *directory)
{
    char path[PATH_MAX];
    (void) snprintf(path, sizeof(path), "%s/fabric", directory);
    fabric_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fabric_fd < 0 || 0 != flock(fabric_fd, LOCK_EX) || 0 != ftruncate(fabric_fd, FILE_SIZE)) {
        give_up("cannot open %s: %s", path, strerror(errno));
    }
    fabric = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fabric_fd, 0);
    if (MAP_FAILED == fabric) {
        give_up("cannot map %s: %s", path, strerror(errno));
    }
    madvise(fabric, FILE_SIZE, MADV_DONTDUMP);
    if (0 == fabric->heap_end) {
        shared_lock_init(&fabric->lock);
        fabric->heap_end = sizeof(*fabric);
    }
    flock(fabric_fd, LOCK_UN);
}

offset_t shared_reserve(size_t size)
{
    size_t alignment = size < (size_t) getpagesize() ? 64 : getpagesize();
    shared_lock(&fabric->lock);
    offset_t offset = roundup(fabric->heap_end, alignment);
    fabric->heap_end = offset + size;
    shared_unlock(&fabric->lock);
    if (offset + size > FILE_SIZE) {
        give_up("the fabric's shared memory is used up");
    }
    return offset;
}

void *shared_alloc(size_t size)
{
    uint32_t block_size = power_of_two(MAX(size, 64));
    offset_t *list = &fabric->free_blocks[__builtin_ctz(block_size)];
    shared_lock(&fabric->lock);
    offset_t offset = *list;
    if (0 != offset) {
        *list = *(offset_t *) shared_at(offset);
    }
    shared_unlock(&fabric->lock);
    return memset(shared_at(0 != offset ? offset : shared_reserve(block_size)), 0, size);
}

void shared_free(void *block, size_t size)
{
    offset_t *list = &fabric->free_blocks[__builtin_ctz(power_of_two(MAX(size, 64)))];
    shared_lock(&fabric->lock);
    *(offset_t *) block = *list;
    *list = shared_offset(block);
    shared_unlock(&fabric->lock);
}

void shared_lock_init(pthread_mutex_t *lock)
{
    pthread_mutexattr_t attr;
    pthread_mutexattr_init(&attr);
    pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attr);
    pthread_mutexattr_destroy(&attr);
}

/* Spins briefly, since most holders leave sooner than a sleep could begin. */
void shared_lock(pthread_mutex_t *lock)
{
    int error = EBUSY;
    for (int spin = 0; EBUSY == error && spin < SPINS; spin++) {
        error = pthread_mutex_trylock(lock);
    }
    if (EBUSY == error) {
        error = pthread_mutex_lock(lock);
    }
    if (EOWNERDEAD == error) {
        pthread_mutex_consistent(lock);
    }
}

void shared_unlock(pthread_mutex_t *lock)
{
    pthread_mutex_unlock(lock);
}

/* The first word of a robust mutex is the futex that the kernel marks. */
bool process_is_alive(const struct process *process)
{
    return 0 == (*(const volatile uint32_t *) &process->alive & FUTEX_OWNER_DIED);
}

void process_wake(struct process *process)
{
    process->doorbell++;
    syscall(SYS_futex, &process->doorbell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void mail_send(uint32_t process, const struct mail *mail)
{
    struct process *to = &fabric->processes[process];
    struct mail *copy = shared_alloc(sizeof(*copy));
    *copy = *mail;
    copy->next = 0;
    shared_lock(&fabric->lock);
    if (0 == to->first_mail) {
        to->first_mail = shared_offset(copy);
    } else {
        ((struct mail *) shared_at(to->last_mail))->next = shared_offset(copy);
    }
    to->last_mail = shared_offset(copy);
    shared_unlock(&fabric->lock);
    process_wake(to);
}

bool mail_take(struct process *process, struct mail *mail)
{
    if (0 == process->first_mail) {
        return false;
    }
    shared_lock(&fabric->lock);
    struct mail *first = shared_at(process->first_mail);
    *mail = *first;
    process->first_mail = first->next;
    shared_unlock(&fabric->lock);
    shared_free(first, sizeof(*first));
    return true;
}
