/* Derived datatypes on either side. Where each byte belongs is worked out without MPI. */
#include "harness/counters.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <stdlib.h>
#include <string.h>

typedef enum {
    CONTIGUOUS,
    VECTOR,
    INDEXED,
    STRUCT,
    BACKWARDS,
    SUBARRAY,
    SHAPES
} shape_t;

/* `size` bytes of payload, as blocks within `extent` bytes of memory. */
typedef struct {
    MPI_Datatype type;
    size_t size;
    size_t extent;
    int blocks;
    int *lengths;
    int *offsets;
} scatter_t;

#define GAP 5

/* Regular shapes take a block length that divides the size. */
static int block_length(shape_t shape, int size, int block)
{
    if (CONTIGUOUS == shape) {
        return size;
    }
    if (INDEXED == shape || STRUCT == shape) {
        return 1 + (int) random_size(shape, block, STRUCT == shape ? 20000 : 300);
    }
    int length = 100;
    while (0 != size % length) {
        length--;
    }
    return length;
}

static void make_type(scatter_t *scatter, shape_t shape)
{
    int blocks = scatter->blocks, length = scatter->lengths[0];
    if (CONTIGUOUS == shape) {
        MPI_Type_contiguous(length, MPI_BYTE, &scatter->type);
    } else if (VECTOR == shape) {
        MPI_Type_vector(blocks, length, length + GAP, MPI_BYTE, &scatter->type);
    } else if (SUBARRAY == shape) {
        MPI_Type_create_subarray(2, (int[]){blocks, length + GAP}, (int[]){blocks, length},
                                 (int[]){0, 0}, MPI_ORDER_C, MPI_BYTE, &scatter->type);
    } else if (STRUCT == shape) {
        MPI_Aint *offsets = allocate((size_t) blocks, sizeof(*offsets));
        MPI_Datatype *types = allocate((size_t) blocks, sizeof(MPI_Datatype));
        for (int i = 0; i < blocks; i++) {
            offsets[i] = scatter->offsets[i];
            types[i] = MPI_BYTE;
        }
        MPI_Type_create_struct(blocks, scatter->lengths, offsets, types, &scatter->type);
        free(types);
        free(offsets);
    } else {
        MPI_Type_indexed(blocks, scatter->lengths, scatter->offsets, MPI_BYTE, &scatter->type);
    }
    MPI_Type_commit(&scatter->type);
}

static scatter_t scatter_new(shape_t shape, size_t size)
{
    scatter_t scatter = {.size = size};
    scatter.lengths = allocate(size, sizeof(int));
    scatter.offsets = allocate(size, sizeof(int));
    for (int left = (int) size; left > 0; scatter.blocks++) {
        int length = block_length(shape, (int) size, scatter.blocks);
        length = length < left ? length : left;
        scatter.lengths[scatter.blocks] = length;
        scatter.offsets[scatter.blocks] = (int) scatter.extent;
        scatter.extent += (size_t) length + GAP;
        left -= length;
    }
    for (int i = 0; BACKWARDS == shape && i < scatter.blocks; i++) {
        scatter.offsets[i] = (scatter.blocks - 1 - i) * (scatter.lengths[i] + GAP);
    }
    make_type(&scatter, shape);
    return scatter;
}

static void scatter_free(scatter_t *scatter)
{
    MPI_Type_free(&scatter->type);
    free(scatter->offsets);
    free(scatter->lengths);
}

static void shift_scattered(const scatter_t *from, const scatter_t *to, int id)
{
    unsigned char *out = buffer_new(from->extent, id), *in = buffer_new(to->extent, id / 3);
    unsigned char *packed = allocate(from->size, 1), *cursor = packed;
    payload_fill(packed, from->size, job.rank, id);
    for (int i = 0; i < from->blocks; cursor += from->lengths[i++]) {
        memcpy(out + from->offsets[i], cursor, (size_t) from->lengths[i]);
    }

    MPI_Status status;
    MPI_Sendrecv(out, 1, from->type, job_layout.next, 0, in, 1, to->type, job_layout.previous, 0,
                 job.comm, &status);

    cursor = packed;
    for (int i = 0; i < to->blocks; cursor += to->lengths[i++]) {
        memcpy(cursor, in + to->offsets[i], (size_t) to->lengths[i]);
        guard_check(in + to->offsets[i] + to->lengths[i], GAP);
    }
    check_received(packed, to->size, job_layout.previous, id, &status);
    free(packed);
    buffer_free(in, to->extent);
    buffer_free(out, from->extent);
}

static void shift_shapes(shape_t from_shape, shape_t to_shape, size_t size)
{
    scatter_t from = scatter_new(from_shape, size), to = scatter_new(to_shape, size);
    shift_scattered(&from, &to, (int) size + (int) (from_shape * SHAPES + to_shape));
    scatter_free(&to);
    scatter_free(&from);
}

static void every_pair_of_shapes(void)
{
    const size_t sizes[] = {6, 210, 3000, 20000};
    for (shape_t from = 0; from < SHAPES; from++) {
        for (shape_t to = 0; to < SHAPES; to++) {
            for (int i = 0; i < LENGTH(sizes); i++) {
                shift_shapes(from, to, sizes[i]);
            }
        }
    }
}

static void large_shapes(void)
{
    size_t size = (size_t) scaled(2500000, 300000);
    shift_shapes(VECTOR, CONTIGUOUS, size);
    shift_shapes(CONTIGUOUS, STRUCT, size);
    shift_shapes(STRUCT, BACKWARDS, size);
}

/* Scattered data goes in fragments of max_send_size, each less its headers. */
static void sizes_at_fragment_limits(void)
{
    const size_t margin = 200;
    size_t fragment = size_parameter("max_send_size");
    for (size_t end = fragment; end > margin && end <= 2 * fragment; end += fragment) {
        for (size_t size = end - margin; size <= end + 8; size += (size_t) scaled(1, 7)) {
            shift_shapes(INDEXED, INDEXED, size);
        }
    }
}

const test_t datatype_tests[] = {
    {"datatypes.shapes", every_pair_of_shapes, 0},
    {"datatypes.large", large_shapes, 0},
    {"datatypes.fragment_limits", sizes_at_fragment_limits, 0},
    {0},
};
