/* A seeded property: any access, in any datatypes, does what the same operation does on arrays. */
#include "harness/counters.h"
#include "harness/payload.h"
#include "harness/window.h"

#include <complex.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ELEMENTS 6000
#define SPAN          ((size_t) MOST_ELEMENTS * 4 * 32 + 64)

/* `tail_at` is where a pair has its index, and 0 in any other type. */
typedef struct {
    const char *name;
    MPI_Datatype handle;
    size_t extent, head, tail_at;
    void (*store)(void *element, int value);
} element_t;

#define PLAIN(name, type)                                                                          \
    static void store_##name(void *element, int value)                                             \
    {                                                                                              \
        *(type *) element = (type) (value % 5);                                                    \
    }
#define PAIR(name, type)                                                                           \
    typedef struct {                                                                               \
        type value;                                                                                \
        int index;                                                                                 \
    } name##_t;                                                                                    \
    static void store_##name(void *element, int value)                                             \
    {                                                                                              \
        ((name##_t *) element)->value = (type) (value % 5);                                        \
        ((name##_t *) element)->index = value;                                                     \
    }
PLAIN(int8, int8_t)
PLAIN(int16, int16_t)
PLAIN(int32, int32_t)
PLAIN(int64, int64_t)
PLAIN(real, double)
PLAIN(wide, long double complex)
PAIR(short_int, short)
PAIR(double_int, double)
PAIR(long_int, long)
PAIR(long_double_int, long double)

#define PLAIN_ELEMENT(handle, name, type)                                                          \
#    handle, handle, sizeof(type), sizeof(type), 0, store_##name
#define PAIR_ELEMENT(handle, name, type)                                                           \
#    handle, handle, sizeof(name##_t), sizeof(type), offsetof(name##_t, index), store_##name

static const element_t elements[] = {
    {PLAIN_ELEMENT(MPI_INT8_T, int8, int8_t)},
    {PLAIN_ELEMENT(MPI_INT16_T, int16, int16_t)},
    {PLAIN_ELEMENT(MPI_INT32_T, int32, int32_t)},
    {PLAIN_ELEMENT(MPI_INT64_T, int64, int64_t)},
    {PLAIN_ELEMENT(MPI_DOUBLE, real, double)},
    {PLAIN_ELEMENT(MPI_C_LONG_DOUBLE_COMPLEX, wide, long double complex)},
    {PAIR_ELEMENT(MPI_SHORT_INT, short_int, short)},
    {PAIR_ELEMENT(MPI_DOUBLE_INT, double_int, double)},
    {PAIR_ELEMENT(MPI_LONG_INT, long_int, long)},
    {PAIR_ELEMENT(MPI_LONG_DOUBLE_INT, long_double_int, long double)},
};

typedef enum {
    PUT,
    GET,
    REPLACE,
    NO_OP,
    REDUCE,
    FETCH_AND_REDUCE,
    FETCH_AND_REPLACE,
    CALLS
} call_t;

/* All that both ends of an access work out from the seed. */
typedef struct {
    int origin, id, draws;
    const element_t *element;
    int count;
    call_t call;
} trial_t;

/* A buffer's datatype, and the place of each element in it. */
typedef struct {
    MPI_Datatype type;
    int count;
    size_t start, places[MOST_ELEMENTS];
} shape_t;

static int draw(trial_t *trial, int limit)
{
    return (int) (random_value(trial->origin, trial->id * 0x10000 + trial->draws++)
                  % (unsigned) limit);
}

static trial_t trial_of(int origin, int id)
{
    trial_t trial = {.origin = origin, .id = id};
    trial.element = &elements[draw(&trial, LENGTH(elements))];
    trial.count = 1 + draw(&trial, 0 == draw(&trial, 2) ? 12 : MOST_ELEMENTS);
    trial.call = (call_t) draw(&trial, CALLS);
    return trial;
}

/* The predefined type itself, or blocks: regular or not, rising or falling, aligned or not. */
static void draw_shape(trial_t *trial, shape_t *shape)
{
    static int lengths[MOST_ELEMENTS];
    static MPI_Aint starts[MOST_ELEMENTS];
    const size_t extent = trial->element->extent;
    bool plain = 0 == draw(trial, 3), regular = draw(trial, 2),
         falling = !plain && 0 == draw(trial, 3);
    int longest = plain ? trial->count : 1 + draw(trial, 0 == draw(trial, 2) ? 3 : 1500),
        blocks = 0;
    size_t gap = (size_t) draw(trial, 3) * extent + (0 == draw(trial, 4)), at = 0;
    shape->start = 0 == draw(trial, 4) ? (size_t) draw(trial, 32) : 0;
    for (int done = 0; done < trial->count; blocks++) {
        int length = plain || regular ? longest : 1 + draw(trial, longest);
        lengths[blocks] = length < trial->count - done ? length : trial->count - done;
        size_t size = (size_t) lengths[blocks] * extent;
        size_t start = falling ? (size_t) trial->count * 4 * extent - at - size : at;
        starts[blocks] = (MPI_Aint) start;
        for (int i = 0; i < lengths[blocks]; i++) {
            shape->places[done++] = shape->start + start + (size_t) i * extent;
        }
        at += size + gap;
    }
    shape->type = trial->element->handle;
    shape->count = plain ? trial->count : 1;
    if (!plain) {
        MPI_Type_create_hindexed(blocks, lengths, starts, trial->element->handle, &shape->type);
        MPI_Type_commit(&shape->type);
    }
}

static void free_shape(const trial_t *trial, shape_t *shape)
{
    if (trial->element->handle != shape->type) {
        MPI_Type_free(&shape->type);
    }
}

static unsigned char *array_of(const trial_t *trial, int salt)
{
    unsigned char *array = allocate((size_t) trial->count, trial->element->extent);
    for (int i = 0; i < trial->count; i++) {
        trial->element->store(array + (size_t) i * trial->element->extent,
                              (int) (random_value(salt + trial->id, i) >> 34));
    }
    return array;
}

/* Every byte that belongs to no element is a guard byte, a pair's padding too. */
static void lay_out(const trial_t *trial, const shape_t *shape, const unsigned char *array,
                    unsigned char *buffer)
{
    const element_t *element = trial->element;
    memset(buffer, GUARD_BYTE, SPAN);
    for (int i = 0; i < trial->count; i++, array += element->extent) {
        memcpy(buffer + shape->places[i], array, element->head);
        memcpy(buffer + shape->places[i] + element->tail_at, array + element->tail_at,
               0 != element->tail_at ? sizeof(int) : 0);
    }
}

static void expect_laid_out(const trial_t *trial, const shape_t *shape, const unsigned char *array,
                            const unsigned char *buffer, const char *what)
{
    static unsigned char wanted[SPAN];
    lay_out(trial, shape, array, wanted);
    EXPECT(0 == memcmp(buffer, wanted, SPAN), "trial %d of rank %d, call %d on %d %s: wrong %s",
           trial->id, trial->origin, trial->call, trial->count, trial->element->name, what);
}

static MPI_Op op_of(const trial_t *trial)
{
    if (REDUCE == trial->call || FETCH_AND_REDUCE == trial->call) {
        return 0 != trial->element->tail_at ? MPI_MAXLOC : MPI_SUM;
    }
    return GET == trial->call || NO_OP == trial->call ? MPI_NO_OP : MPI_REPLACE;
}

enum {
    OLD = 1 << 20,
    OPERAND = 2 << 20
};

static void access_target(const window_t *window, int target, int id)
{
    static shape_t there, out, in;
    static unsigned char operand[SPAN], result[SPAN];
    trial_t trial = trial_of(job.rank, id);
    draw_shape(&trial, &there);
    draw_shape(&trial, &out);
    draw_shape(&trial, &in);
    unsigned char *operands = array_of(&trial, OPERAND), *old = array_of(&trial, OLD);
    lay_out(&trial, &out, operands, operand);
    memset(result, GUARD_BYTE, SPAN);

    MPI_Aint at = window_offset(window, target, there.start);
    bool fetches = PUT != trial.call && REPLACE != trial.call && REDUCE != trial.call;
    if (PUT == trial.call) {
        MPI_Put(operand + out.start, out.count, out.type, target, at, there.count, there.type,
                window->win);
    } else if (GET == trial.call) {
        MPI_Get(result + in.start, in.count, in.type, target, at, there.count, there.type,
                window->win);
    } else if (!fetches) {
        MPI_Accumulate(operand + out.start, out.count, out.type, target, at, there.count,
                       there.type, op_of(&trial), window->win);
    } else {
        MPI_Get_accumulate(operand + out.start, out.count, out.type, result + in.start, in.count,
                           in.type, target, at, there.count, there.type, op_of(&trial),
                           window->win);
    }
    /* A program may free them while the access is under way. */
    free_shape(&trial, &there);
    free_shape(&trial, &out);
    free_shape(&trial, &in);
    MPI_Win_fence(0, window->win);
    if (fetches) {
        expect_laid_out(&trial, &in, old, result, "result");
    }
    window_count(window, target, (size_t) trial.count * trial.element->head);
    free(old);
    free(operands);
}

static void run_trial(const window_t *window, int id)
{
    static shape_t here;
    int distance = id % job.size;
    trial_t trial = trial_of((job.rank + job.size - distance) % job.size, id);
    draw_shape(&trial, &here);
    unsigned char *operands = array_of(&trial, OPERAND), *values = array_of(&trial, OLD);
    lay_out(&trial, &here, values, window->base);
    MPI_Win_fence(0, window->win);
    access_target(window, (job.rank + distance) % job.size, id);

    MPI_Op op = op_of(&trial);
    if (MPI_REPLACE != op && MPI_NO_OP != op) {
        MPI_Reduce_local(operands, values, trial.count, trial.element->handle, op);
    }
    expect_laid_out(&trial, &here, MPI_REPLACE == op ? operands : values, window->base, "window");
    free_shape(&trial, &here);
    free(values);
    free(operands);
}

static void any_shapes(void)
{
    int each = options.count > 0 ? options.count : scaled(400, 40) / job.size + job.size;
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = window_new(kind, SPAN);
        for (int i = 0; i < each; i++) {
            run_trial(&window, 1 + (int) kind * each + i);
        }
        window_free(&window);
    }
}

/* The number of datagrams depends on the MTU, and on how many are lost. */
static count_t connected_requests(void)
{
    count_t datagrams = counter("datagrams");
    return counter("work_requests") - datagrams;
}

#define SCATTERED 100000

static void scattered_accumulate(void)
{
    window_t window = window_new(WINDOW_CREATE, (size_t) 3 * SCATTERED * sizeof(int));
    int *cells = (int *) window.base, *places = allocate(SCATTERED, sizeof(*places));
    MPI_Datatype irregular;
    memset(cells, 0, window.size);
    for (int i = 0; i < SCATTERED; i++) {
        places[i] = 3 * i + (int) (random_value(0, i) % 2);
    }
    MPI_Type_create_indexed_block(SCATTERED, 1, places, MPI_INT, &irregular);
    MPI_Type_commit(&irregular);
    MPI_Win_fence(0, window.win);
    count_t before = connected_requests();
    if (0 == job.rank) {
        MPI_Accumulate(places, SCATTERED, MPI_INT, job_layout.next, 0, 1, irregular, MPI_SUM,
                       window.win);
        window_count(&window, job_layout.next, SCATTERED * sizeof(int));
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    count_t requests = sum_over_ranks(connected_requests() - before);
    EXPECT(requests <= 1000, "%llu work requests", requests);
    verdict_note("work_requests=%llu", requests);
    for (int i = 0; 0 == job_layout.previous && i < 3 * SCATTERED; i++) {
        EXPECT(cells[i] == (places[i / 3] == i ? i : 0), "cell %d holds %d", i, cells[i]);
    }
    MPI_Type_free(&irregular);
    free(places);
    window_free(&window);
}

/* Open MPI's vector code would stop at 255. */
static void narrow_sums_wrap(void)
{
    uint8_t addends[300];
    window_t window = window_new(WINDOW_CREATE, sizeof(addends));
    memset(addends, 200, sizeof(addends));
    MPI_Win_fence(0, window.win);
    MPI_Accumulate(addends, sizeof(addends), MPI_UINT8_T, job_layout.next, 0, sizeof(addends),
                   MPI_UINT8_T, MPI_SUM, window.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    window_count(&window, job_layout.next, sizeof(addends));
    for (size_t i = 0; i < sizeof(addends); i++) {
        EXPECT((uint8_t) (GUARD_BYTE + 200) == window.base[i], "sum %zu is %d", i, window.base[i]);
    }
    window_free(&window);
}

static void maxima_respect_signedness(void)
{
    struct values {
        MPI_Offset offset;
        unsigned long number;
    } brought = {-1, ULONG_MAX};
    window_t window = window_new(WINDOW_CREATE, sizeof(brought));
    struct values *held = (struct values *) window.base;
    *held = (struct values){1, 1};
    MPI_Win_fence(0, window.win);
    MPI_Accumulate(&brought.offset, 1, MPI_OFFSET, job_layout.next, 0, 1, MPI_OFFSET, MPI_MAX,
                   window.win);
    MPI_Accumulate(&brought.number, 1, MPI_UNSIGNED_LONG, job_layout.next,
                   offsetof(struct values, number), 1, MPI_UNSIGNED_LONG, MPI_MAX, window.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    EXPECT(1 == held->offset && ULONG_MAX == held->number, "the maxima are %lld and %lu",
           (long long) held->offset, held->number);
    window_count(&window, job_layout.next, sizeof(brought.offset));
    window_free(&window);
}

const test_t shape_tests[] = {
    {"shapes.any", any_shapes, 0},
    {"shapes.scattered", scattered_accumulate, 0},
    {"shapes.narrow_sums", narrow_sums_wrap, 0},
    {"shapes.signedness", maxima_respect_signedness, 0},
    {0},
};
