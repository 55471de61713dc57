/* One message of over 4 GiB, in about 100 MiB of memory.
 *
 * The buffer is a row of tiles. Each has a head of its own, but most share one body, mapped again
 * and again. The tile size does not divide 2^31, so an offset that wraps lands out of step and
 * spoils a body. The tiles at 2 GiB, at 4 GiB and at the end have bodies of their own.
 */
#include "harness/message.h"
#include "harness/payload.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
#    define MPI_Get_elements_x MPI_Get_elements_c
#endif

#if SIZE_MAX > UINT32_MAX

#    define HEAD   (64 * KIB)
#    define BODY   (15 * MIB)
#    define TILE   (HEAD + BODY)
#    define TILES  ((int) (4096 * MIB / TILE + 2))
#    define SHARED (-1)

static int body_id(int tile)
{
    bool own = tile == (int) (2048 * MIB / TILE) || tile >= (int) (4096 * MIB / TILE);
    return own ? TILES + tile : SHARED;
}

static unsigned char *map_tiles(void)
{
    int body = memfd_create("body", MFD_CLOEXEC);
    REQUIRE(body >= 0 && 0 == ftruncate(body, BODY));
    unsigned char *tiles = mmap(NULL, TILES * TILE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(MAP_FAILED != tiles);
    for (int tile = 0; tile < TILES; tile++) {
        unsigned char *head = tiles + (size_t) tile * TILE;
        if (SHARED == body_id(tile)) {
            REQUIRE(MAP_FAILED
                    != mmap(head + HEAD, BODY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, body,
                            0));
        }
        memset(head, GUARD_BYTE, HEAD);
    }
    close(body);
    return tiles;
}

/* The first `gap` bytes of each tile are left out of the message. */
static void transfer_tiles(size_t gap)
{
    bool sender = 0 == job.rank;
    if (!sender && 0 != job_layout.partner) {
        return;
    }
    unsigned char *tiles = map_tiles();
    MPI_Datatype used, type;
    MPI_Type_contiguous((int) (TILE - gap), MPI_BYTE, &used);
    MPI_Type_create_resized(used, 0, TILE, &type);
    MPI_Type_free(&used);
    MPI_Type_commit(&type);

    if (!sender) {
        MPI_Status status;
        MPI_Count length;
        MPI_Recv(tiles + gap, TILES, type, 0, 0, job.comm, &status);
        MPI_Get_elements_x(&status, MPI_BYTE, &length);
        EXPECT((size_t) length == TILES * (TILE - gap), "received %lld bytes", (long long) length);
        verdict_count(0, TILES * (TILE - gap));
    }
    for (int tile = 0; tile < TILES; tile++) {
        unsigned char *head = tiles + (size_t) tile * TILE;
        size_t body = 0 == tile || SHARED != body_id(tile) ? BODY : 0;
        if (sender) {
            memset(head, 0, gap);
            payload_fill(head + gap, HEAD - gap, 0, tile);
            payload_fill(head + HEAD, body, 0, body_id(tile));
        } else {
            guard_check(head, gap);
            payload_check(head + gap, HEAD - gap, 0, tile);
            payload_check(head + HEAD, body, 0, body_id(tile));
        }
    }
    if (sender) {
        MPI_Send(tiles + gap, TILES, type, job_layout.partner, 0, job.comm);
    }
    MPI_Type_free(&type);
    munmap(tiles, TILES * TILE);
}

static void contiguous(void)
{
    transfer_tiles(0);
}

static void scattered(void)
{
    transfer_tiles(24);
}

#endif

/* A 32-bit process has no room for such a message, and refuses these names. */
const test_t huge_tests[] = {
#if SIZE_MAX > UINT32_MAX
    {"huge.contiguous", contiguous, 0},
    {"huge.scattered", scattered, 0},
#endif
    {0},
};
