/* Accumulates with every operation and type, and counters that every rank contends for. */
#include "harness/payload.h"
#include "harness/window.h"

#include <stdlib.h>
#include <string.h>

enum {
    SIGNED = 1,
    UNSIGNED = 2,
    REAL = 4,
    COMPLEX = 8,
    LOGICAL = 16,
    BYTES = 32,
    PAIR = 64
};
#define INTEGER (SIGNED | UNSIGNED)

typedef struct {
    const char *name;
    MPI_Datatype handle;
    size_t size;
    int family;
} type_t;

typedef struct {
    const char *name;
    MPI_Op handle;
    int families;
} op_t;

#define NAMED(handle) #handle, handle

static const type_t types[] = {
    {NAMED(MPI_INT8_T), 1, SIGNED},
    {NAMED(MPI_UINT8_T), 1, UNSIGNED},
    {NAMED(MPI_INT16_T), 2, SIGNED},
    {NAMED(MPI_UINT16_T), 2, UNSIGNED},
    {NAMED(MPI_INT32_T), 4, SIGNED},
    {NAMED(MPI_UINT32_T), 4, UNSIGNED},
    {NAMED(MPI_INT64_T), 8, SIGNED},
    {NAMED(MPI_UINT64_T), 8, UNSIGNED},
    {NAMED(MPI_INT), sizeof(int), SIGNED},
    {NAMED(MPI_LONG), sizeof(long), SIGNED},
    {NAMED(MPI_FLOAT), 4, REAL},
    {NAMED(MPI_DOUBLE), 8, REAL},
    {NAMED(MPI_C_FLOAT_COMPLEX), 8, COMPLEX},
    {NAMED(MPI_C_DOUBLE_COMPLEX), 16, COMPLEX},
    {NAMED(MPI_C_BOOL), 1, LOGICAL},
    {NAMED(MPI_BYTE), 1, BYTES},
    {NAMED(MPI_2INT), 2 * sizeof(int), PAIR},
};

static const op_t ops[] = {
    {NAMED(MPI_SUM), INTEGER | REAL | COMPLEX},
    {NAMED(MPI_PROD), INTEGER | REAL | COMPLEX},
    {NAMED(MPI_MAX), INTEGER | REAL},
    {NAMED(MPI_MIN), INTEGER | REAL},
    {NAMED(MPI_LAND), INTEGER | LOGICAL},
    {NAMED(MPI_LOR), INTEGER | LOGICAL},
    {NAMED(MPI_LXOR), INTEGER | LOGICAL},
    {NAMED(MPI_BAND), INTEGER | BYTES},
    {NAMED(MPI_BOR), INTEGER | BYTES},
    {NAMED(MPI_BXOR), INTEGER | BYTES},
    {NAMED(MPI_MAXLOC), PAIR},
    {NAMED(MPI_MINLOC), PAIR},
    {NAMED(MPI_REPLACE), ~0},
    {NAMED(MPI_NO_OP), ~0},
};

/* Each pair of operation and type has a slot in the window, whose elements are used thus. */
enum {
    BY_FETCH_AND_OP,
    BY_ACCUMULATE,
    BY_GET_ACCUMULATE,
    ELEMENTS = BY_GET_ACCUMULATE + 5
};

typedef struct {
    _Alignas(8) unsigned char bytes[(ELEMENTS + 1) * 16];
} slot_t;

#define SLOTS (LENGTH(ops) * LENGTH(types))

/* Small for narrow types, where Open MPI's vector code saturates instead of wrapping. */
static void store_value(unsigned char *to, const type_t *type, uint64_t random)
{
    int small = (int) (random % 7) - (type->family & (SIGNED | REAL | COMPLEX) ? 3 : 0);
    size_t parts = COMPLEX == type->family ? 2 : 1, width = type->size / parts;
    union {
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float single[2];
        double twice[2];
        int pair[2];
    } value;
    if ((type->family & (REAL | COMPLEX)) && sizeof(float) == width) {
        value.single[0] = value.single[1] = (float) small / 2;
    } else if (type->family & (REAL | COMPLEX)) {
        value.twice[0] = value.twice[1] = (double) small / 2;
    } else if (PAIR == type->family) {
        value.pair[0] = small;
        value.pair[1] = (int) (random >> 40);
    } else if (1 == width) {
        value.i8 = (int8_t) (LOGICAL == type->family ? small % 2 : small);
    } else if (2 == width) {
        value.i16 = (int16_t) small;
    } else if (4 == width) {
        value.i32 = small * 1001;
    } else {
        value.i64 = small * INT64_C(0x1f0000001);
    }
    memcpy(to, &value, type->size);
}

static slot_t slot_values(const type_t *type, int rank, int id)
{
    slot_t slot;
    memset(&slot, GUARD_BYTE, sizeof(slot));
    for (int i = 0; i < ELEMENTS; i++) {
        store_value(slot.bytes + (size_t) i * type->size, type,
                    random_value(rank, id * ELEMENTS + i));
    }
    return slot;
}

/* The target starts with the values of `id`, and the origin brings those of SLOTS + `id`. */
static void apply_to_next(const window_t *window, const op_t *op, const type_t *type, int id)
{
    int target = job_layout.next, rest = ELEMENTS - BY_GET_ACCUMULATE;
    size_t size = type->size, at = (size_t) id * sizeof(slot_t), rest_at = BY_GET_ACCUMULATE * size;
    slot_t operands = slot_values(type, job.rank, SLOTS + id), old = slot_values(type, target, id);
    slot_t fetched;
    memset(&fetched, GUARD_BYTE, sizeof(fetched));
    memset(old.bytes + BY_ACCUMULATE * size, GUARD_BYTE, size);

    MPI_Fetch_and_op(operands.bytes, fetched.bytes, type->handle, target,
                     window_offset(window, target, at), op->handle, window->win);
    if (MPI_NO_OP != op->handle) {
        MPI_Accumulate(operands.bytes + BY_ACCUMULATE * size, 1, type->handle, target,
                       window_offset(window, target, at + BY_ACCUMULATE * size), 1, type->handle,
                       op->handle, window->win);
    }
    MPI_Get_accumulate(operands.bytes + rest_at, rest, type->handle, fetched.bytes + rest_at, rest,
                       type->handle, target, window_offset(window, target, at + rest_at), rest,
                       type->handle, op->handle, window->win);
    MPI_Win_flush(target, window->win);
    EXPECT(0 == memcmp(&fetched, &old, sizeof(old)), "%s on %s fetched wrong values", op->name,
           type->name);
    window_count(window, target, (ELEMENTS - 1) * size);
}

static void check_applied(const slot_t *slot, const op_t *op, const type_t *type, int id)
{
    slot_t wanted = slot_values(type, job.rank, id);
    slot_t operands = slot_values(type, job_layout.previous, SLOTS + id);
    if (MPI_REPLACE == op->handle) {
        wanted = operands;
    } else if (MPI_NO_OP != op->handle) {
        MPI_Reduce_local(operands.bytes, wanted.bytes, ELEMENTS, type->handle, op->handle);
    }
    EXPECT(0 == memcmp(slot, &wanted, sizeof(wanted)), "%s on %s left wrong values", op->name,
           type->name);
}

static void every_operation_in(window_kind_t kind)
{
    window_t window = window_new(kind, SLOTS * sizeof(slot_t));
    slot_t *slots = (slot_t *) window.base;
    for (int id = 0; id < SLOTS; id++) {
        slots[id] = slot_values(&types[id % LENGTH(types)], job.rank, id);
    }
    MPI_Barrier(job.comm);
    MPI_Win_lock(MPI_LOCK_SHARED, job_layout.next, 0, window.win);
    for (int id = 0; id < SLOTS; id++) {
        const op_t *op = &ops[id / LENGTH(types)];
        const type_t *type = &types[id % LENGTH(types)];
        if (op->families & type->family) {
            apply_to_next(&window, op, type, id);
        }
    }
    MPI_Win_unlock(job_layout.next, window.win);
    MPI_Barrier(job.comm);
    for (int id = 0; id < SLOTS; id++) {
        const op_t *op = &ops[id / LENGTH(types)];
        const type_t *type = &types[id % LENGTH(types)];
        if (op->families & type->family) {
            check_applied(&slots[id], op, type, id);
        }
    }
    window_free(&window);
}

static void every_operation(void)
{
    for (int kind = 0; kind < scaled(WINDOW_KINDS, 1); kind++) {
        every_operation_in((window_kind_t) kind);
    }
}

/* A miss, a hit, and a miss that shows what the hit stored. */
static void compare_and_swap(void)
{
    window_t window = window_new(WINDOW_CREATE, LENGTH(types) * sizeof(uint64_t));
    int target = job_layout.next;
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window.win);
    for (int i = 0; i < LENGTH(types); i++) {
        uint64_t guard, value = UINT64_C(0x0102030405060708) + (uint64_t) i, wrong = 0, fetched[3];
        const uint64_t *compared[] = {&wrong, &guard, &wrong};
        memset(&guard, GUARD_BYTE, sizeof(guard));
        if (!(types[i].family & INTEGER)) {
            continue;
        }
        for (int step = 0; step < LENGTH(compared); step++) {
            MPI_Compare_and_swap(&value, compared[step], &fetched[step], types[i].handle, target,
                                 i * (MPI_Aint) sizeof(value), window.win);
            MPI_Win_flush(target, window.win);
            EXPECT(0 == memcmp(&fetched[step], step < 2 ? &guard : &value, types[i].size),
                   "step %d on %s fetched a wrong value", step, types[i].name);
            window_count(&window, target, types[i].size);
        }
    }
    MPI_Win_unlock(target, window.win);
    MPI_Barrier(job.comm);
    for (int i = 0; i < LENGTH(types); i++) {
        size_t used = types[i].family & INTEGER ? types[i].size : 0;
        guard_check(window.base + (size_t) i * sizeof(uint64_t) + used, sizeof(uint64_t) - used);
    }
    window_free(&window);
}

static uint64_t add_at(const window_t *window, MPI_Aint at, int64_t operand)
{
    uint64_t old;
    MPI_Fetch_and_op(&operand, &old, MPI_INT64_T, job_layout.next, at, MPI_SUM, window->win);
    MPI_Win_flush(job_layout.next, window->win);
    window_count(window, job_layout.next, sizeof(old));
    return old;
}

/* A program's own readers-and-writer lock. The word is also put where 32-bit programs have theirs,
 * which is not aligned to its size. */
static void lock_word(void)
{
    const uint64_t free_word = 0, writer = UINT64_C(1) << 63;
    window_t window = window_new(WINDOW_CREATE, 3 * sizeof(writer));
    memset(window.base, 0, window.size);
    MPI_Barrier(job.comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job_layout.next, 0, window.win);
    for (MPI_Aint at = 0; at <= 12; at += 12) {
        uint64_t old;
        MPI_Compare_and_swap(&writer, &free_word, &old, MPI_INT64_T, job_layout.next, at,
                             window.win);
        MPI_Win_flush(job_layout.next, window.win);
        EXPECT(free_word == old, "the word at %d was not free", (int) at);
        for (int i = 0; i < 8; i++) {
            EXPECT(writer == add_at(&window, at, 1), "the word at %d lost its writer", (int) at);
            EXPECT(writer + 1 == add_at(&window, at, -1), "the word at %d lost its reader",
                   (int) at);
        }
    }
    MPI_Win_unlock(job_layout.next, window.win);
    window_free(&window);
}

static void in_own_window(void)
{
    int64_t *word, before = 5, after = 6, old;
    MPI_Comm alone;
    MPI_Win win;
    MPI_Comm_split(job.comm, job.rank, 0, &alone);
    MPI_Win_allocate(sizeof(*word), 1, MPI_INFO_NULL, alone, &word, &win);
    *word = before;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Compare_and_swap(&after, &before, &old, MPI_INT64_T, 0, 0, win);
    MPI_Win_unlock(0, win);
    EXPECT(before == old && after == *word, "fetched %lld and left %lld", (long long) old,
           (long long) *word);
    MPI_Win_free(&win);
    MPI_Comm_free(&alone);
}

typedef int64_t increment_t(const window_t *window, MPI_Aint at);

static int64_t increment_by_fetch_and_add(const window_t *window, MPI_Aint at)
{
    int64_t one = 1, old;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->win);
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, at, MPI_SUM, window->win);
    MPI_Win_unlock(0, window->win);
    return old;
}

static int64_t increment_by_compare_and_swap(const window_t *window, MPI_Aint at)
{
    int64_t guess, old = 0;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->win);
    do {
        guess = old;
        int64_t value = guess + 1;
        MPI_Compare_and_swap(&value, &guess, &old, MPI_INT64_T, 0, at, window->win);
        MPI_Win_flush(0, window->win);
    } while (old != guess);
    MPI_Win_unlock(0, window->win);
    return old;
}

static int64_t increment_under_lock(const window_t *window, MPI_Aint at)
{
    int64_t old;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->win);
    MPI_Get(&old, 1, MPI_INT64_T, 0, at, 1, MPI_INT64_T, window->win);
    MPI_Win_flush(0, window->win);
    int64_t value = old + 1;
    MPI_Put(&value, 1, MPI_INT64_T, 0, at, 1, MPI_INT64_T, window->win);
    MPI_Win_unlock(0, window->win);
    return old;
}

/* Every rank, rank 0 included, draws tickets from a counter there that carries past 32 bits. */
static void draw_tickets(window_kind_t kind, increment_t *increment)
{
    const int each = 2 + scaled(400, 40) / job.size, total = each * job.size;
    const int64_t first = (INT64_C(1) << 32) - total / 2;
    window_t window = window_new(kind, sizeof(first));
    int *drawn = allocate((size_t) total, sizeof(*drawn));
    int64_t *count = (int64_t *) window.base;
    *count = first;
    MPI_Barrier(job.comm);
    for (int i = 0; i < each; i++) {
        int64_t ticket = increment(&window, window_offset(&window, 0, 0)) - first;
        if (ticket >= 0 && ticket < total) {
            drawn[ticket]++;
        }
        window_count(&window, 0, sizeof(ticket));
    }
    MPI_Allreduce(MPI_IN_PLACE, drawn, total, MPI_INT, MPI_SUM, job.comm);
    if (0 == job.rank) {
        EXPECT(first + total == *count, "counted %lld of %d", (long long) (*count - first), total);
        for (int ticket = 0; ticket < total; ticket++) {
            EXPECT(1 == drawn[ticket], "ticket %d was drawn %d times", ticket, drawn[ticket]);
        }
    }
    free(drawn);
    window_free(&window);
}

static void exact_counter(void)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        draw_tickets(kind, increment_by_fetch_and_add);
        draw_tickets(kind, increment_by_compare_and_swap);
        draw_tickets(kind, increment_under_lock);
    }
}

/* With no lock to take in between, rank 0's swaps in its own memory meet those that arrive. */
static void swap_without_pause(window_kind_t kind)
{
    const int each = 2 + scaled(8000, 400) / job.size;
    window_t window = window_new(kind, sizeof(int64_t));
    const MPI_Aint at = window_offset(&window, 0, 0);
    int64_t *count = (int64_t *) window.base, guess = 0, old;
    *count = 0;
    MPI_Win_lock_all(0, window.win);
    MPI_Barrier(job.comm);
    for (int done = 0; done < each;) {
        int64_t value = guess + 1;
        MPI_Compare_and_swap(&value, &guess, &old, MPI_INT64_T, 0, at, window.win);
        MPI_Win_flush(0, window.win);
        window_count(&window, 0, sizeof(value));
        done += old == guess;
        guess = old == guess ? value : old;
    }
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(job.comm);
    EXPECT(0 != job.rank || (int64_t) each * job.size == *count, "counted %lld of %d",
           (long long) *count, each * job.size);
    window_free(&window);
}

static void contended_swaps(void)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        swap_without_pause(kind);
    }
}

#define MOST_ELEMENTS 16384
#define EPOCHS        4

static void long_accumulates(void)
{
    static int32_t ones[MOST_ELEMENTS], expected[MOST_ELEMENTS];
    int target = job_layout.next;
    /* On one host, an allocated window is shared memory. */
    window_t window
        = window_new(1 == job_layout.hosts ? WINDOW_CREATE : WINDOW_ALLOCATE, sizeof(ones));
    memset(window.base, 0, sizeof(ones));
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        ones[i] = 1;
        expected[i] = 0;
    }
    MPI_Win_fence(0, window.win);
    for (int count = 2048; count <= MOST_ELEMENTS; count *= 2) {
        for (int epoch = 0; epoch < EPOCHS; epoch++) {
            MPI_Accumulate(ones, count, MPI_INT32_T, target, 0, count, MPI_INT32_T, MPI_SUM,
                           window.win);
            window_count(&window, target, (size_t) count * sizeof(*ones));
            MPI_Win_fence(0, window.win);
        }
        for (int i = 0; i < count; i++) {
            expected[i] += EPOCHS;
        }
    }
    EXPECT(0 == memcmp(window.base, expected, sizeof(expected)), "the sums are wrong");
    window_free(&window);
}

/* Every rank adds to rank 0 at once, so some find its areas for long operands lent out. The short
 * replace that follows must come after the long sum. */
static void very_long_accumulates(void)
{
    const int count = scaled(700, 150) * 1000 + 1, rounds = 2;
    int32_t *addends = allocate(count, sizeof(*addends)), mark = -1;
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = window_new(kind, count * sizeof(*addends));
        int32_t *sums = (int32_t *) window.base;
        for (int i = 0; i < count; i++) {
            sums[i] = 0;
            addends[i] = i % 1000 * (1 + job.rank);
        }
        MPI_Win_fence(0, window.win);
        for (int round = 0; round < rounds; round++) {
            MPI_Accumulate(addends, count, MPI_INT32_T, 0, window_offset(&window, 0, 0), count,
                           MPI_INT32_T, MPI_SUM, window.win);
            MPI_Accumulate(&mark, 1, MPI_INT32_T, 0,
                           window_offset(&window, 0, window.size - 2 * sizeof(mark)), 1,
                           MPI_INT32_T, MPI_REPLACE, window.win);
            window_count(&window, 0, window.size);
        }
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
        for (int i = 0; 0 == job.rank && i < count; i++) {
            int wanted = count - 2 == i ? mark : i % 1000 * rounds * job.size * (job.size + 1) / 2;
            EXPECT(wanted == sums[i], "sum %d is %d, not %d", i, sums[i], wanted);
        }
        window_free(&window);
    }
    free(addends);
}

const test_t atomic_tests[] = {
    {"atomics.operations", every_operation, 0},
    {"atomics.compare_swap", compare_and_swap, 0},
    {"atomics.lock_word", lock_word, 0},
    {"atomics.own_window", in_own_window, TEST_IDLE},
    {"atomics.counter", exact_counter, 0},
    {"atomics.contended", contended_swaps, 0},
    {"atomics.long", long_accumulates, 0},
    {"atomics.very_long", very_long_accumulates, 0},
    {0},
};
