/* usage: device_buffers sizes|backlog from_device=0|1 to_device=0|1 strided=0|1
 * Rank 0 sends to rank 1, from or into the memory of the accelerator component. */
#include "opal_config.h"

#include "../stalls/scenario.h"

#include <stdio.h>
#include <stdlib.h>

#if OPAL_MAJOR_VERSION >= 5
#    include "opal/mca/accelerator/accelerator.h"

#    define NO_DEVICE MCA_ACCELERATOR_NO_DEVICE_ID

typedef struct {
    void *address; /* what MPI is given */
    size_t size, extent;
    MPI_Datatype type;
    int id;
} buffer_t;

static bool on_device(void)
{
    return argument(0 == job.rank ? "from_device" : "to_device");
}

static void copy(void *to, const void *from, size_t size)
{
    opal_accelerator.mem_copy(NO_DEVICE, NO_DEVICE, to, from, size,
                              MCA_ACCELERATOR_TRANSFER_UNSPEC);
}

/* A strided message is blocks with gaps of the same length. The sender's buffer gets its payload,
 * and the receiver's another. */
static buffer_t make_buffer(size_t size, int id)
{
    int block = 0 == size % MIB ? 1024 : 0 == size % 8 ? 8 : 1;
    int stride = argument("strided") ? 2 * block : block;
    buffer_t buffer = {.size = size, .extent = size * (size_t) (stride / block), .id = id};
    MPI_Type_vector((int) size / block, block, stride, MPI_BYTE, &buffer.type);
    MPI_Type_commit(&buffer.type);
    if (on_device()) {
        REQUIRE(0 == opal_accelerator.mem_alloc(NO_DEVICE, &buffer.address, buffer.extent));
    } else {
        buffer.address = allocate(1, buffer.extent);
    }
    unsigned char *packed = allocate(1, size), *image = allocate(1, buffer.extent);
    payload_fill(packed, size, job.rank, id);
    MPI_Unpack(packed, (int) size, &(int){0}, image, 1, buffer.type, job.comm);
    copy(buffer.address, image, buffer.extent);
    free(image);
    free(packed);
    return buffer;
}

static void check_and_free(buffer_t *buffer)
{
    unsigned char *packed = allocate(1, buffer->size), *image = allocate(1, buffer->extent);
    copy(image, buffer->address, buffer->extent);
    MPI_Pack(image, 1, buffer->type, packed, (int) buffer->size, &(int){0}, job.comm);
    payload_check(packed, buffer->size, 0, buffer->id);
    if (1 == job.rank) {
        verdict_count(0, buffer->size);
    }
    free(image);
    free(packed);
    MPI_Type_free(&buffer->type);
    if (!on_device()) {
        free(buffer->address);
    }
}

typedef enum {
    BLOCKING,
    IMMEDIATE,
    SYNCHRONOUS,
    MODES
} send_mode_t;

static MPI_Request start(const buffer_t *buffer, send_mode_t mode)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (1 == job.rank && BLOCKING == mode) {
        MPI_Recv(buffer->address, 1, buffer->type, 0, 0, job.comm, MPI_STATUS_IGNORE);
    } else if (1 == job.rank) {
        MPI_Irecv(buffer->address, 1, buffer->type, 0, 0, job.comm, &request);
    } else if (BLOCKING == mode) {
        MPI_Send(buffer->address, 1, buffer->type, 1, 0, job.comm);
    } else if (IMMEDIATE == mode) {
        MPI_Isend(buffer->address, 1, buffer->type, 1, 0, job.comm, &request);
    } else {
        MPI_Issend(buffer->address, 1, buffer->type, 1, 0, job.comm, &request);
    }
    return request;
}

static void transfer_every_size(void)
{
    static const size_t sizes[] = {1,    7,    8,    64,   200,   256,   257, 1000,   4096,
                                   8192, 8256, 8257, 9000, 65536, 99999, MIB, 5 * MIB};
    for (int i = 0; i < MODES * LENGTH(sizes); i++) {
        buffer_t buffer = make_buffer(sizes[i / MODES], i);
        MPI_Request request = start(&buffer, (send_mode_t) (i % MODES));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_and_free(&buffer);
    }
}

/* Before and after the traffic that earns the sender a ring. */
static void every_size(void)
{
    transfer_every_size();
    for (int i = 0; i < 2000; i++) {
        exchange_checked(1 - job.rank, 1 - job.rank, 1, 8, i);
    }
    transfer_every_size();
}

/* Far more sends than credits, while the receiver makes no MPI call. */
static void backlog(void)
{
    const int count = 3000;
    buffer_t *buffers = allocate((size_t) count, sizeof(*buffers));
    MPI_Request *requests = allocate((size_t) count, sizeof(MPI_Request));
    if (1 == job.rank) {
        event_wait("posted", 0);
    }
    for (int i = 0; i < count; i++) {
        buffers[i] = make_buffer(1 + random_size(0, i, 32 * KIB), i);
        requests[i] = start(&buffers[i], IMMEDIATE);
    }
    if (0 == job.rank) {
        event_send("posted", 1);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) {
        check_and_free(&buffers[i]);
    }
    free(requests);
    free(buffers);
}

static const test_t tests[] = {{"sizes", every_size, 0}, {"backlog", backlog, 0}, {NULL, NULL, 0}};

int main(int argc, char **argv)
{
    return scenario_main(argc, argv, tests);
}
#else
int main(void)
{
    fputs("device_buffers: needs Open MPI 5 or later\n", stderr);
    return EXIT_FAILURE;
}
#endif
