/* Which receive gets which message, and what becomes of requests and of messages that do not fit.
 * Each rank sends to the next. */
#include "harness/counters.h"
#include "harness/message.h"
#include "harness/payload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MESSAGES = 96,
    TAGS = 12,
    LONGEST = 40000,
    TAG_LAST = 1000,
};

static const size_t sizes[] = {0, 8, 200, 3000, 8100, 12001, 20000, 300 * KIB};

/* Returns once all that the previous rank has sent so far is here. */
static void await_earlier_messages(void)
{
    exchange_checked(job_layout.next, job_layout.previous, TAG_LAST, 1, 0);
}

static int tag_of(int round, int index)
{
    return (int) (random_value(round, index) % TAGS);
}

static size_t size_of(int round, int index)
{
    return random_size(round, MESSAGES + index, LONGEST);
}

/* With one sender, MPI leaves no choice: a receive gets the first message that it matches, among
 * those that no earlier receive gets. */
static message_t receive_some(int round, int turn, bool *taken)
{
    uint64_t draw = random_value(round, 2 * MESSAGES + turn);
    int index = (int) (draw % MESSAGES);
    while (taken[index]) {
        index = (index + 1) % MESSAGES;
    }
    bool wildcards = round % 4 > 0; /* those without take a path of their own */
    int tag = wildcards && 0 == (draw >> 16) % 4 ? MPI_ANY_TAG : tag_of(round, index);
    int source = wildcards && 0 == (draw >> 24) % 3 ? MPI_ANY_SOURCE : job_layout.previous;
    for (index = 0; taken[index] || (MPI_ANY_TAG != tag && tag != tag_of(round, index));) {
        ++index;
    }
    taken[index] = true;
    message_t message = message_receive(source, tag, size_of(round, index), index);
    message.peer = job_layout.previous;
    return message;
}

static void order(void)
{
    MPI_Comm whole = job.comm;
    for (int round = 0; round < scaled(96, 24); ++round) {
        message_t sends[MESSAGES], receives[MESSAGES];
        bool taken[MESSAGES] = {0};
        int early = round % 3 * MESSAGES / 2; /* none, half or all are posted first */
        MPI_Comm_dup(whole, &job.comm);
        for (int turn = 0; turn < early; ++turn) {
            receives[turn] = receive_some(round, turn, taken);
        }
        MPI_Barrier(job.comm); /* whose messages no wildcard may take */
        for (int index = 0; index < MESSAGES; ++index) {
            sends[index]
                = message_send(job_layout.next, tag_of(round, index), size_of(round, index), index);
        }
        MPI_Comm own = job.comm;
        job.comm = whole;
        await_earlier_messages();
        job.comm = own;
        for (int turn = early; turn < MESSAGES; ++turn) {
            receives[turn] = receive_some(round, turn, taken);
        }
        MPI_Comm_free(&job.comm); /* the requests outlive it */
        job.comm = whole;
        messages_finish(receives, MESSAGES);
        messages_finish(sends, MESSAGES);
    }
}

static bool is_cancelled(MPI_Request *request)
{
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void cancel(void)
{
    const int sources[] = {job_layout.previous, MPI_ANY_SOURCE}, tags[] = {0, MPI_ANY_TAG};
    for (int id = 0; id < 4; ++id) {
        char unused = 0;
        MPI_Request between;
        message_t first = message_receive(job_layout.previous, 0, 100, id);
        MPI_Irecv(&unused, 1, MPI_BYTE, sources[id % 2], tags[id / 2], job.comm, &between);
        message_t second = message_receive(job_layout.previous, 0, 200, id);
        EXPECT(is_cancelled(&between), "a receive that had not matched was not cancelled");
        MPI_Barrier(job.comm);
        send_checked(job_layout.next, 0, 100, id);
        send_checked(job_layout.next, 0, 200, id);
        message_finish(&second);
        EXPECT(!is_cancelled(&first.request), "a receive that had matched was cancelled");
        payload_check(first.data, 100, job_layout.previous, id);
        first.incoming = false;
        message_finish(&first);
        MPI_Barrier(job.comm);
    }
}

static void check_envelope(const MPI_Status *status, int tag, size_t size)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    EXPECT(job_layout.previous == status->MPI_SOURCE && tag == status->MPI_TAG
               && size == (size_t) count,
           "a probe found %d bytes from rank %d with tag %d", count, status->MPI_SOURCE,
           status->MPI_TAG);
}

static void probes(void)
{
    message_t sends[LENGTH(sizes)];
    MPI_Message claimed[LENGTH(sizes)];
    MPI_Status status;
    int found;
    for (int id = 0; id < LENGTH(sizes); ++id) {
        sends[id] = message_send(job_layout.next, id, sizes[id], id);
    }
    for (int id = 0; id < LENGTH(sizes); ++id) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, job.comm, &status);
        check_envelope(&status, id, sizes[id]);
        MPI_Improbe(job_layout.previous, id, job.comm, &found, &claimed[id], &status);
        REQUIRE(found);
        check_envelope(&status, id, sizes[id]);
        MPI_Iprobe(MPI_ANY_SOURCE, id, job.comm, &found, &status);
        EXPECT(!found, "a probe found a message that another had taken");
    }
    for (int id = LENGTH(sizes) - 1; id >= 0; --id) {
        unsigned char *data = buffer_new(sizes[id], id);
        MPI_Request request;
        MPI_Imrecv(data, (int) sizes[id], MPI_BYTE, &claimed[id], &request);
        MPI_Wait(&request, &status);
        check_received(data, sizes[id], job_layout.previous, id, &status);
        buffer_free(data, sizes[id]);
    }
    messages_finish(sends, LENGTH(sends));
}

/* Every other byte. */
static MPI_Datatype scattered_type(size_t size)
{
    MPI_Datatype type;
    MPI_Type_vector((int) size, 1, 2, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void check_scattered(const unsigned char *data, size_t size, int id)
{
    unsigned char *packed = allocate(size + 1, 1);
    for (size_t i = 0; i < size; ++i) {
        packed[i] = data[2 * i];
        guard_check(&data[2 * i + 1], 1);
    }
    payload_check(packed, size, job_layout.previous, id);
    verdict_count(job_layout.previous, size);
    free(packed);
}

static void freed_early(void)
{
    for (int id = 0; id < LENGTH(sizes); ++id) {
        unsigned char *in = buffer_new(2 * sizes[id], id);
        MPI_Datatype type = scattered_type(sizes[id]);
        MPI_Request receive;
        MPI_Irecv(in, 1, type, job_layout.previous, 0, job.comm, &receive);
        MPI_Type_free(&type);
        message_t send = message_send(job_layout.next, 0, sizes[id], id);
        MPI_Request_free(&send.request);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        check_scattered(in, sizes[id], id);
        buffer_free(in, 2 * sizes[id]);
        MPI_Barrier(job.comm);
        message_finish(&send);
    }
}

static void synchronous(void)
{
    for (int id = 0; id < LENGTH(sizes); ++id) {
        unsigned char *data = buffer_new(sizes[id], id);
        MPI_Request request;
        int done;
        payload_fill(data, sizes[id], job.rank, id);
        MPI_Issend(data, (int) sizes[id], MPI_BYTE, job_layout.next, 0, job.comm, &request);
        await_earlier_messages();
        MPI_Barrier(job.comm);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        EXPECT(!done, "a synchronous send of %zu bytes ended before its receive began", sizes[id]);
        MPI_Barrier(job.comm);
        receive_checked(job_layout.previous, 0, sizes[id], id);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_free(data, sizes[id]);
    }
}

static void truncate_one(size_t size, size_t room, bool is_scattered, bool is_posted, int id)
{
    unsigned char *data = buffer_new(2 * size, id);
    MPI_Datatype type = is_scattered ? scattered_type(room) : MPI_BYTE;
    MPI_Request request;
    message_t send = {0};
    if (!is_posted) {
        send = message_send(job_layout.next, 0, size, id);
        await_earlier_messages();
    }
    MPI_Irecv(data, is_scattered ? 1 : (int) room, type, job_layout.previous, 0, job.comm,
              &request);
    if (is_posted) {
        MPI_Barrier(job.comm);
        send = message_send(job_layout.next, 0, size, id);
    }
    int class;
    MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
    EXPECT(MPI_ERR_TRUNCATE == class, "%zu bytes into %zu gave error class %d", size, room, class);
    size_t used = is_scattered ? 2 * room : room;
    guard_check(data + used, 2 * size - used);
    if (is_scattered) {
        check_scattered(data, room, id);
        MPI_Type_free(&type);
    } else {
        payload_check(data, room, job_layout.previous, id);
    }
    buffer_free(data, 2 * size);
    message_finish(&send);
}

/* The sender's convertor will not cut a number in two by itself. */
static void truncate_a_number(void)
{
    enum {
        COUNT = 40000,
        ROOM = 20001
    };
    double *out = allocate(2 * COUNT, sizeof(double));
    unsigned char *in = buffer_new(ROOM, 0), *packed = allocate(COUNT, sizeof(double));
    MPI_Datatype type;
    MPI_Type_vector(COUNT, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    payload_fill(packed, COUNT * sizeof(double), job.rank, 0);
    MPI_Unpack(packed, COUNT * sizeof(double), &(int){0}, out, 1, type, job.comm);
    int error = MPI_Sendrecv(out, 1, type, job_layout.next, 0, in, ROOM, MPI_PACKED,
                             job_layout.previous, 0, job.comm, MPI_STATUS_IGNORE);
    EXPECT(MPI_ERR_TRUNCATE == error, "a message that ends within a number gave error %d", error);
    payload_check(in, ROOM, job_layout.previous, 0);
    MPI_Type_free(&type);
    buffer_free(in, ROOM);
    free(packed);
    free(out);
}

static void truncation(void)
{
    MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_RETURN);
    for (int id = 1; id < LENGTH(sizes); ++id) {
        const size_t rooms[] = {0, sizes[id] / 2, sizes[id] - 1};
        for (int i = 0; i < 4 * LENGTH(rooms); ++i) {
            truncate_one(sizes[id], rooms[i / 4], i & 1, i & 2, id);
        }
    }
    truncate_a_number();
    MPI_Comm_set_errhandler(job.comm, MPI_ERRORS_ARE_FATAL);
}

/* Fragments end within its doubles, and on several links they overtake each other. */
static void odd_elements(void)
{
    const int count = scaled(200000, 40000), lengths[] = {1, 1, 1}, packed_size = 17;
    const MPI_Aint places[] = {0, 8, 24};
    const MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE, MPI_DOUBLE};
    size_t size = (size_t) count * packed_size;
    MPI_Datatype type;
    MPI_Type_create_struct(LENGTH(types), lengths, places, types, &type);
    MPI_Type_commit(&type);
    unsigned char *in = allocate(count, 32), *packed = allocate(size, 1);
    for (int id = 0; id < 4; ++id) {
        payload_fill(packed, size, job.rank, id);
        MPI_Sendrecv(packed, (int) size, MPI_PACKED, job_layout.next, 0, in, count, type,
                     job_layout.previous, 0, job.comm, MPI_STATUS_IGNORE);
        MPI_Pack(in, count, type, packed, (int) size, &(int){0}, job.comm);
        payload_check(packed, size, job_layout.previous, id);
        verdict_count(job_layout.previous, size);
    }
    MPI_Type_free(&type);
    free(packed);
    free(in);
}

static void buffered_restart(void)
{
    int room = 4 * MIB;
    void *attached = allocate((size_t) room, 1);
    MPI_Buffer_attach(attached, room);
    for (int i = 0; i < LENGTH(sizes); ++i) {
        unsigned char *data = buffer_new(sizes[i], i);
        MPI_Request request;
        MPI_Bsend_init(data, (int) sizes[i], MPI_BYTE, job_layout.next, 0, job.comm, &request);
        for (int id = 0; id < 3; ++id) {
            payload_fill(data, sizes[i], job.rank, id);
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        buffer_free(data, sizes[i]);
        for (int id = 0; id < 3; ++id) {
            receive_checked(job_layout.previous, 0, sizes[i], id);
        }
    }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

enum {
    FLOOD = 12000,
    FLOOD_SIZE = 4000
};

/* Without `polls`, nothing but the sends themselves can make this rank poll. */
static void send_flood(const unsigned char *data, MPI_Request *sends, bool polls)
{
    for (int i = 0; i < FLOOD; ++i) {
        MPI_Isend(data, FLOOD_SIZE, MPI_BYTE, job_layout.next, 0, job.comm, &sends[i]);
        if (polls) {
            make_progress();
        }
    }
    await_earlier_messages();
    int done = 0;
    for (int i = 0, is_done; i < FLOOD; ++i) {
        MPI_Test(&sends[i], &is_done, MPI_STATUS_IGNORE);
        done += is_done;
    }
    EXPECT(done * FLOOD_SIZE > 800000 && done < FLOOD / 2,
           "%d sends ended before their receives began", done);
    MPI_Barrier(job.comm);
    MPI_Waitall(FLOOD, sends, MPI_STATUSES_IGNORE);
}

static void receive_flood(count_t memory_before)
{
    await_earlier_messages();
    count_t growth = process_status_bytes("RssAnon") - memory_before;
    verdict_note("growth=%llu ", growth);
    EXPECT(growth < (count_t) FLOOD * FLOOD_SIZE / 2, "memory grew by %llu bytes", growth);
    MPI_Barrier(job.comm);
    for (int i = 0; i < FLOOD; ++i) {
        receive_checked(job_layout.previous, 0, FLOOD_SIZE, 0);
    }
}

/* For two ranks whose pml_ib_unexpected_limit is 1 MiB. Only one sends, since waiting sends take
 * memory too. The second round shows that the limit starts afresh. */
static void bounded(void)
{
    const int size = FLOOD_SIZE;
    MPI_Request *sends = allocate(FLOOD, sizeof(MPI_Request));
    unsigned char *data = buffer_new(size, 0);
    payload_fill(data, size, job.rank, 0);
    count_t before = process_status_bytes("RssAnon");
    for (int round = 0; round < 2; ++round) {
        if (0 == job.rank) {
            send_flood(data, sends, 0 == round);
        } else {
            receive_flood(before);
        }
        MPI_Barrier(job.comm);
    }
    buffer_free(data, size);
    free(sends);
}

static atomic_bool is_draining;
static atomic_int probes_made;

static void *probe_while_draining(void *unused)
{
    while (is_draining) {
        MPI_Status status;
        int found;
        MPI_Iprobe(job_layout.previous, 0, job.comm, &found, &status);
        if (found) {
            check_envelope(&status, 0, 4);
            ++probes_made;
        }
    }
    return unused;
}

/* A probe must not read a message that another thread is receiving. */
static void probe_beside_receives(void)
{
    enum {
        BURST = 2000
    };
    for (int round = 0; round < scaled(20, 4); ++round) {
        pthread_t probers[3];
        for (int id = 0; id < BURST; ++id) {
            send_checked(job_layout.next, 0, 4, id);
        }
        await_earlier_messages();
        is_draining = true;
        probes_made = 0;
        for (int i = 0; i < LENGTH(probers); ++i) {
            REQUIRE(0 == pthread_create(&probers[i], NULL, probe_while_draining, NULL));
        }
        while (0 == probes_made) {
            sched_yield();
        }
        for (int id = 0; id < BURST; ++id) {
            receive_checked(job_layout.previous, 0, 4, id);
        }
        is_draining = false;
        for (int i = 0; i < LENGTH(probers); ++i) {
            pthread_join(probers[i], NULL);
        }
    }
}

#if OMPI_MAJOR_VERSION >= 5
static void partitioned(void)
{
    enum {
        PARTS = 4
    };
    for (int i = 1; i < LENGTH(sizes); ++i) {
        size_t size = PARTS * sizes[i];
        unsigned char *out = buffer_new(size, i), *in = buffer_new(size, i);
        MPI_Request requests[2];
        MPI_Precv_init(in, PARTS, (MPI_Count) sizes[i], MPI_BYTE, job_layout.previous, i, job.comm,
                       MPI_INFO_NULL, &requests[0]);
        MPI_Psend_init(out, PARTS, (MPI_Count) sizes[i], MPI_BYTE, job_layout.next, i, job.comm,
                       MPI_INFO_NULL, &requests[1]);
        for (int id = 0; id < 2; ++id) {
            payload_fill(out, size, job.rank, id);
            MPI_Startall(2, requests);
            for (int part = PARTS - 1; part >= 0; --part) {
                MPI_Pready(part, requests[1]);
            }
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            payload_check(in, size, job_layout.previous, id);
            verdict_count(job_layout.previous, size);
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
        buffer_free(in, size);
        buffer_free(out, size);
    }
}
#endif

/* ob1 does not promise, or does not keep, what those that go by name ask. */
const test_t matching_tests[] = {
    {"matching.order", order, 0},
    {"matching.cancel", cancel, 0},
    {"matching.probes", probes, 0},
    {"matching.freed_early", freed_early, 0},
    {"matching.synchronous", synchronous, 0},
    {"matching.odd_elements", odd_elements, 0},
    {"matching.truncation", truncation, TEST_BY_NAME},
    {"matching.buffered_restart", buffered_restart, TEST_BY_NAME},
    {"matching.bounded", bounded, TEST_BY_NAME},
    {"matching.probe_race", probe_beside_receives, TEST_BY_NAME | TEST_THREADS},
#if OMPI_MAJOR_VERSION >= 5
    {"matching.partitioned", partitioned, TEST_BY_NAME},
#endif
    {0},
};
