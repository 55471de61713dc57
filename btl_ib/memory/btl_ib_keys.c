#include "btl_ib/memory/btl_ib_keys.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

typedef struct {
    struct ibv_context *context;
    uint32_t rkey;
    int access;
    const struct ibv_mr *mr;
} entry_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *entries;

static int compare(const void *left, const void *right)
{
    const entry_t *a = left, *b = right;
    if (a->context != b->context) {
        return (uintptr_t) a->context < (uintptr_t) b->context ? -1 : 1;
    }
    return (a->rkey > b->rkey) - (a->rkey < b->rkey);
}

static entry_t *find(struct ibv_context *context, uint32_t rkey)
{
    entry_t **found = tfind(&(entry_t){.context = context, .rkey = rkey}, &entries, compare);
    return NULL != found ? *found : NULL;
}

bool mca_btl_ib_keys_add(const struct ibv_mr *mr, int access)
{
    if (!(access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE))) {
        return true;
    }
    entry_t *entry = malloc(sizeof(*entry));
    if (NULL == entry) {
        return false;
    }
    *entry = (entry_t){mr->context, mr->rkey, access, mr};
    pthread_mutex_lock(&lock);
    bool added = NULL != tsearch(entry, &entries, compare);
    pthread_mutex_unlock(&lock);
    if (!added) {
        free(entry);
    }
    return added; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

void mca_btl_ib_keys_remove(const struct ibv_mr *mr)
{
    pthread_mutex_lock(&lock);
    entry_t *entry = find(mr->context, mr->rkey);
    if (NULL != entry && mr == entry->mr) {
        (void) tdelete(entry, &entries, compare);
        free(entry);
    }
    pthread_mutex_unlock(&lock);
}

bool mca_btl_ib_key_allows(struct ibv_context *context, uint32_t rkey, uint64_t address,
                           uint64_t size, int access)
{
    pthread_mutex_lock(&lock);
    const entry_t *entry = find(context, rkey);
    bool allows = NULL != entry && (entry->access & access) && size <= entry->mr->length
                  && address - (uintptr_t) entry->mr->addr <= entry->mr->length - size;
    pthread_mutex_unlock(&lock);
    return allows;
}
