/* New pages at an old address. A registration kept from the old pages moves the wrong data on an
 * adapter; the count of registrations shows it on any device. */
#include "harness/counters.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE   (256 * KIB)
#define ROUNDS 6

static void map_at(unsigned char *address, size_t size)
{
    REQUIRE(address
            == mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                    -1, 0));
}

static void shift_and_expect_registration(void *out, void *in, int id)
{
    count_t before = counter("registrations");
    count_t wanted = (count_t) job_is_remote(job_layout.next) + job_is_remote(job_layout.previous);
    shift_buffers(out, in, SIZE, 0, id);
    EXPECT(!counters_exist() || counter("registrations") - before >= wanted,
           "round %d used a stale registration", id);
}

static void discard(unsigned char *buffer)
{
    REQUIRE(0 == madvise(buffer, SIZE, MADV_DONTNEED));
}

static void shift_while_replacing(void (*replace_pages)(unsigned char *buffer))
{
    unsigned char *out = map_pages(SIZE), *in = map_pages(SIZE);
    /* AddressSanitizer unmaps freed blocks unheard by Open MPI, whose cache may still hold them. */
    discard(out);
    discard(in);
    for (int id = 0; id < ROUNDS; id++) {
        shift_and_expect_registration(out, in, id);
        replace_pages(out);
        replace_pages(in);
    }
    munmap(in, SIZE);
    munmap(out, SIZE);
}

static void unmap_all(unsigned char *buffer)
{
    REQUIRE(0 == munmap(buffer, SIZE));
    map_at(buffer, SIZE);
}

static void unmap_middle(unsigned char *buffer)
{
    REQUIRE(0 == munmap(buffer + SIZE / 2, SIZE / 4));
    map_at(buffer + SIZE / 2, SIZE / 4);
}

static void move_away(unsigned char *buffer)
{
    unsigned char *elsewhere = map_pages(SIZE);
    REQUIRE(elsewhere == mremap(buffer, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere));
    map_at(buffer, SIZE);
    munmap(elsewhere, SIZE);
}

static void after_munmap(void)
{
    shift_while_replacing(unmap_all);
}

static void after_partial_munmap(void)
{
    shift_while_replacing(unmap_middle);
}

static void after_mremap(void)
{
    shift_while_replacing(move_away);
}

static void after_madvise(void)
{
    shift_while_replacing(discard);
}

/* Only the top of the heap can be given back, so a block that malloc has built on is left there. */
static void after_heap_shrinks(void)
{
    const intptr_t size = 2 * SIZE;
    int shrinks = 0;
    for (int id = 0; id < ROUNDS; id++) {
        unsigned char *block = sbrk(size);
        REQUIRE(-1 != (intptr_t) block);
        shift_and_expect_registration(block, block + SIZE, id);
        shrinks += block + size == sbrk(0) && -1 != (intptr_t) sbrk(-size);
    }
    EXPECT(shrinks > 1, "the heap shrank only %d times", shrinks);
}

/* The allocator decides whether pages go back to the kernel, so only the data is checked. */
static void after_free(void)
{
    /* Always above the size from which glibc maps and unmaps each block by itself. */
    const size_t block = 33 * MIB;
    for (int id = 0; id < ROUNDS; id++) {
        size_t size = 0 == id / 3 ? block : SIZE;
        void *out = malloc(size), *in = malloc(size);
        REQUIRE(NULL != out && NULL != in);
        shift_buffers(out, in, SIZE, 0, id);
        free(in);
        free(out);
        malloc_trim(0);
    }
}

static void ignore_event(void)
{
}

/* As when a program loads UCX for its own use. Asking for an event makes libucm take the hooks. */
static void unmap_behind_ucx(unsigned char *buffer)
{
    static void *ucx;
    if (NULL == ucx) {
        REQUIRE(NULL == dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD));
        REQUIRE(NULL != (ucx = dlopen("libucs.so.0", RTLD_NOW)));
        signed char (*set)(int, int, void (*)(void), void *) = dlsym(ucx, "ucm_set_event_handler");
        REQUIRE(0 == set(1 << 17, 0, ignore_event, NULL));
    }
    unmap_all(buffer);
}

static void after_loading_ucx(void)
{
    shift_while_replacing(unmap_behind_ucx);
}

const test_t remap_tests[] = {
    {"remap.munmap", after_munmap, 0},         {"remap.partial_munmap", after_partial_munmap, 0},
    {"remap.mremap", after_mremap, 0},         {"remap.madvise", after_madvise, 0},
    {"remap.heap", after_heap_shrinks, 0},     {"remap.free", after_free, 0},
    {"ucx.loaded_late", after_loading_ucx, 0}, {0},
};
