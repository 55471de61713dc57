/* Small programs that each make one mistake if `wrong` is set, and are otherwise right. Where an
 * adapter would only sometimes punish the mistake, the wrong program goes on until it is caught. */
#include "pair.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

static void never_signalled(void)
{
    connect_pair();
    for (int i = 1; i <= 4 * DEPTH; ++i) {
        if (!wrong && 0 == i % DEPTH) {
            perform(IBV_WR_RDMA_WRITE, 8);
        } else {
            post(&a, IBV_WR_RDMA_WRITE, 8, 0);
        }
    }
}

static void send_depth(void)
{
    connect_pair();
    for (int i = 0; i < DEPTH + wrong; ++i) {
        post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    }
}

static void receive_depth(void)
{
    connect_pair();
    for (int i = 0; i < DEPTH + wrong; ++i) {
        post_receive(&b, 0, 8);
    }
}

static void early_reuse(void)
{
    a.cap.max_inline_data = 8;
    connect_pair();
    do {
        post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED | (wrong ? 0 : IBV_SEND_INLINE));
        ++a.memory[0];
        await_success(&a);
    } while (wrong);
}

static void reuse_before_retransmission(void)
{
    connect_pair();
    post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED);
    usleep(10000);
    a.memory[0] = (char) wrong;
    post_receive(&b, 0, 8);
    await_success(&a);
}

static void inline_asked(void)
{
    a.cap.max_inline_data = 256 + wrong;
    connect_pair();
}

static void inline_posted(void)
{
    a.cap.max_inline_data = 60; /* which mlx5 does not round up */
    connect_pair();
    post(&a, IBV_WR_RDMA_WRITE, 60 + wrong, IBV_SEND_INLINE);
}

static void read_sges(void)
{
    a.cap.max_send_sge = 2;
    connect_pair();
    struct request request;
    describe(&request, &a, wrong ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    request.wr.num_sge = 2;
    post_wr(&a, &request.wr);
    await_success(&a);
}

static void receive_sges(void)
{
    connect_pair();
    struct ibv_sge sges[2] = {{0}};
    struct ibv_recv_wr wr = {.sg_list = sges, .num_sge = 1 + wrong};
    struct ibv_recv_wr *refused;
    succeeds(ibv_post_recv(b.qp, &wr, &refused), "ibv_post_recv");
}

/* A scenario that writes once, after the mistake has been made in the queue pairs' attributes. */
#define MISCONNECTED(name, mistake)                                                                \
    static void name(void)                                                                         \
    {                                                                                              \
        create_pair(IBV_QPT_RC);                                                                   \
        if (wrong) {                                                                               \
            (mistake);                                                                             \
        }                                                                                          \
        join();                                                                                    \
        perform(IBV_WR_RDMA_WRITE, 8);                                                             \
    }

MISCONNECTED(lid, ++a.attr.ah_attr.dlid)
MISCONNECTED(return_lid, ++b.attr.ah_attr.dlid)
MISCONNECTED(service_level, a.attr.ah_attr.sl = 1)
MISCONNECTED(path_bits, a.attr.ah_attr.src_path_bits = 1)
MISCONNECTED(second_pkey, a.attr.pkey_index = b.attr.pkey_index = 1)
MISCONNECTED(first_gid, a.attr.ah_attr.grh.sgid_index = 0)
MISCONNECTED(no_grh, a.attr.ah_attr.is_global = 0)
MISCONNECTED(unequal_mtus, a.attr.path_mtu = IBV_MTU_512)
MISCONNECTED(large_mtu, a.attr.path_mtu = b.attr.path_mtu = IBV_MTU_2048)
MISCONNECTED(psn, ++a.attr.sq_psn)
MISCONNECTED(qp_access, b.attr.qp_access_flags = IBV_ACCESS_REMOTE_READ)

static void read_depth(void)
{
    create_pair(IBV_QPT_RC);
    b.attr.max_dest_rd_atomic = 1;
    a.attr.max_rd_atomic = 1 + wrong;
    join();
    post(&a, IBV_WR_RDMA_READ, 8, 0);
    perform(IBV_WR_RDMA_READ, 8);
}

static void message_size(void)
{
    connect_pair();
    perform(IBV_WR_RDMA_WRITE, (1 << 20) + wrong);
}

static void datagram_size(void)
{
    create_pair(IBV_QPT_UD);
    join();
    perform(IBV_WR_SEND, 4096 + wrong);
}

static void fields_of_failed_completion(void)
{
    connect_pair();
    post_receive(&b, 0, 8);
    if (wrong) {
        move_to(&b, IBV_QPS_ERR);
    } else {
        perform(IBV_WR_SEND, 8);
    }
    struct ibv_wc completion = next_completion(&b);
    if (IBV_WC_RECV != completion.opcode && IBV_WC_SEND != completion.opcode
        && completion.byte_len > 8) {
        caught("junk in opcode and byte_len");
    }
}

static void endless_retries(void)
{
    connect_pair();
    if (wrong) {
        move_to(&b, IBV_QPS_ERR);
    }
    perform(IBV_WR_RDMA_WRITE, 8);
}

static void cq_overrun(void)
{
    connect_pair();
    succeeds(ibv_resize_cq(b.cq, DEPTH - wrong), "ibv_resize_cq");
    for (int i = 0; i < DEPTH; ++i) {
        post_receive(&b, 0, 8);
        perform(IBV_WR_SEND, 8);
    }
}

static atomic_bool finished;

static void *poll_last_byte(void *unused)
{
    const volatile char *memory = b.memory;
    while (!finished) {
        char last = memory[255];
        atomic_thread_fence(memory_order_acquire);
        if ((signed char) (last - memory[128]) == 1) {
            caught("the last byte came before the middle");
        }
        sched_yield();
    }
    return unused;
}

/* Right only if the device promises the order. */
static void placement_order(void)
{
    connect_pair();
    if (wrong == ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0)) {
        caught("the device's promise is not the profile's");
    }
    pthread_t poller;
    pthread_create(&poller, NULL, poll_last_byte, NULL);
    for (int i = 1; i < 100 || wrong; ++i) {
        memset(a.memory, i, 256);
        perform(IBV_WR_RDMA_WRITE, 256);
    }
    finished = true;
    pthread_join(poller, NULL);
}

static void post_read_then_write(unsigned write_flags)
{
    struct request read;
    struct request write;
    describe(&read, &a, IBV_WR_RDMA_READ, 8, IBV_SEND_SIGNALED)->next = &write.wr;
    describe(&write, &a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED | write_flags);
    write.sges[0].addr += 8;
    a.memory[8] = 'w';
    b.memory[0] = 'r';
    post_wr(&a, &read.wr);
}

static void unfenced_write(void)
{
    connect_pair();
    post_read_then_write(wrong ? 0 : IBV_SEND_FENCE);
    await_success(&a);
    await_success(&a);
    if ('r' != a.memory[0]) {
        caught("the read saw the later write");
    }
}

static void *add_by_cpu(void *count)
{
    _Atomic uint64_t *word = (void *) (b.memory + (wrong ? 0 : 8));
    for (; !finished; ++*(uint64_t *) count) {
        ++*word;
    }
    return NULL;
}

static void atomics_beside_cpu(void)
{
    enum {
        ADDS = 500
    };
    connect_pair();
    uint64_t *words = (void *) b.memory;
    do {
        uint64_t by_cpu = words[0] = words[1] = 0;
        pthread_t adder;
        finished = false;
        pthread_create(&adder, NULL, add_by_cpu, &by_cpu);
        for (int i = 0; i < ADDS; ++i) {
            perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        }
        finished = true;
        pthread_join(adder, NULL);
        if (words[0] + words[1] != ADDS + by_cpu) {
            caught("updates were lost");
        }
    } while (wrong);
}

static void atomic_alignment(void)
{
    connect_pair();
    struct request request;
    describe(&request, &a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0)->wr.atomic.remote_addr
        += wrong ? 4 : 8;
    post_wr(&a, &request.wr);
}

static void send_before_rts(void)
{
    create_pair(IBV_QPT_RC);
    move_to(&a, IBV_QPS_RTR);
    if (!wrong) {
        move_to(&a, IBV_QPS_RTS);
    }
    post(&a, IBV_WR_SEND, 8, 0);
}

static void send_in_error(void)
{
    connect_pair();
    if (wrong) {
        move_to(&a, IBV_QPS_ERR);
    }
    perform(IBV_WR_RDMA_WRITE, 8);
}

static void skipped_state(void)
{
    create_pair(IBV_QPT_RC);
    move_to(&a, wrong ? IBV_QPS_RTS : IBV_QPS_RTR);
}

static void completions_after_destroy(void)
{
    connect_pair();
    post_receive(&b, 0, 8);
    perform(IBV_WR_SEND, 8);
    if (wrong) {
        succeeds(ibv_destroy_qp(b.qp), "ibv_destroy_qp");
    }
    if (1 != ibv_poll_cq(b.cq, 1, &(struct ibv_wc){0})) {
        caught("the completion is gone");
    }
}

/* These use a feature whatever `wrong` says: the profile decides whether that is a mistake. */
static void use_srq(void)
{
    connect_pair();
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = DEPTH, .max_sge = 1}};
    struct ibv_srq *srq = exists(ibv_create_srq(a.pd, &wanted), "ibv_create_srq");
    wanted.attr.max_wr *= 2;
    if (0 == ibv_modify_srq(srq, &wanted.attr, IBV_SRQ_MAX_WR)) {
        caught("an SRQ was resized");
    }
    ibv_destroy_srq(srq);
}

static void use_resize(void)
{
    connect_pair();
    succeeds(ibv_resize_cq(a.cq, 100), "ibv_resize_cq");
}

static void refused_resize(void)
{
    connect_pair();
    struct ibv_cq *spare = exists(ibv_create_cq(a.context, 1, NULL, NULL, 0), "ibv_create_cq");
    if (0 == ibv_resize_cq(spare, 100) || wrong) {
        ibv_destroy_cq(spare);
    }
}

static void inline_without_key(void)
{
    a.cap.max_inline_data = 8;
    connect_pair();
    struct request request;
    describe(&request, &a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_INLINE);
    request.sges[0].lkey = 0;
    post_wr(&a, &request.wr);
}

static void use_solicited_events(void)
{
    connect_pair();
    succeeds(ibv_req_notify_cq(a.cq, wrong), "ibv_req_notify_cq");
}

/* The second write goes to the same place as the first, once that has completed. */
static void relaxed_writes(void)
{
    enum {
        LENGTH = 4096
    };
    connect_pair();
    ibv_dereg_mr(b.mr);
    b.mr = exists(ibv_reg_mr(b.pd, b.memory, LENGTH, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING),
                  "ibv_reg_mr");
    for (char value = 1; value <= 2; ++value) {
        memset(a.memory, value, LENGTH);
        perform(IBV_WR_RDMA_WRITE, LENGTH);
        if (!wrong || 2 == value) {
            perform(IBV_WR_RDMA_READ, 1);
        }
    }
    if (2 != b.memory[LENGTH - 1]) {
        caught("the first write landed last");
    }
}

static void *poll_often(void *end)
{
    for (int i = 0; i < 1000 || wrong; ++i) {
        ibv_poll_cq(((struct end *) end)->cq, 1, &(struct ibv_wc){0});
    }
    return NULL;
}

static void threads_in_one_cq(void)
{
    setenv("MLX5_SINGLE_THREADED", "1", 1);
    connect_pair();
    pthread_t thread;
    succeeds(pthread_create(&thread, NULL, poll_often, wrong ? &a : &b), "pthread_create");
    poll_often(&a);
    pthread_join(thread, NULL);
}

static void use_atomics(void)
{
    connect_pair();
    perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
}

static void use_immediate(void)
{
    connect_pair();
    post_receive(&b, 0, 8);
    perform(IBV_WR_SEND_WITH_IMM, 8);
}

static void use_ud(void)
{
    create_pair(IBV_QPT_UD);
}

static void connect_without_rdma_cm(void)
{
    create_pair(IBV_QPT_RC);
    join();
}

static void no_receive(void)
{
    connect_pair();
    if (!wrong) {
        post_receive(&b, 0, 8);
    }
    perform(IBV_WR_SEND, 8);
    await_success(&b);
}

static void rnr_retries(void)
{
    create_pair(IBV_QPT_RC);
    a.attr.rnr_retry = wrong ? 6 : 7;
    join();
    post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED);
    if (!wrong) {
        usleep(50000);
        post_receive(&b, 0, 8);
    }
    await_success(&a);
}

static void acceptor_speaks_first(void)
{
    connect_pair();
    if (!wrong) {
        perform(IBV_WR_RDMA_READ, 8);
    }
    post(&b, IBV_WR_RDMA_WRITE, 8, 0);
}

static void reregister(struct end *end, size_t size, int access)
{
    ibv_dereg_mr(end->mr);
    end->mr = exists(ibv_reg_mr(end->pd, end->memory, size, access), "ibv_reg_mr");
}

static void read_sink_access(void)
{
    connect_pair();
    reregister(&a, 8, IBV_ACCESS_LOCAL_WRITE | (wrong ? 0 : IBV_ACCESS_REMOTE_WRITE));
    perform(IBV_WR_RDMA_READ, 8);
}

static void local_completion(void)
{
    connect_pair();
    do {
        ++a.memory[0];
        perform(IBV_WR_RDMA_WRITE, 8);
        if (!wrong) {
            perform(IBV_WR_RDMA_READ, 0);
        }
        if (a.memory[0] != b.memory[0]) {
            caught("the write completed before it arrived");
        }
    } while (wrong);
}

static void peer_closes(void)
{
    connect_pair();
    post_receive(&b, 0, 8);
    if (wrong) {
        succeeds(rdma_disconnect(a.id), "rdma_disconnect");
    } else {
        perform(IBV_WR_SEND, 8);
    }
    await_success(&b);
}

static void unsignalled_page(void)
{
    connect_pair();
    do {
        post(&a, IBV_WR_RDMA_WRITE, wrong ? 4096 : 4095, 0);
        perform(IBV_WR_RDMA_WRITE, 0);
        ++a.memory[0];
        perform(IBV_WR_RDMA_READ, 0);
    } while (wrong);
}

static void completion_order(void)
{
    connect_pair();
    post_read_then_write(wrong ? 0 : IBV_SEND_FENCE);
    if (IBV_WC_RDMA_READ != await_success(&a).opcode) {
        caught("the write completed before the read");
    }
}

static void local_bounds(void)
{
    connect_pair();
    reregister(&a, 8, 0);
    perform(IBV_WR_RDMA_WRITE, 8 + wrong);
}

static void remote_bounds(void)
{
    connect_pair();
    reregister(&b, 8, ALL_ACCESS);
    perform(IBV_WR_RDMA_WRITE, 8 + wrong);
}

static void remote_access(void)
{
    connect_pair();
    reregister(&b, 8, IBV_ACCESS_REMOTE_READ);
    perform(wrong ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 8);
}

static void old_remote_key(void)
{
    connect_pair();
    struct request request;
    describe(&request, &a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    if (wrong) {
        reregister(&b, 8, ALL_ACCESS);
    }
    post_wr(&a, &request.wr);
    await_success(&a);
}

static void old_receive_key(void)
{
    connect_pair();
    post_receive(&b, 0, 8);
    if (wrong) {
        reregister(&b, 8, ALL_ACCESS);
    }
    perform(IBV_WR_SEND, 8);
}

static void short_receive(void)
{
    connect_pair();
    post_receive(&b, 0, 8 - wrong);
    perform(IBV_WR_SEND, 8);
}

static void remapped_pages(void)
{
    connect_pair();
    memset(b.memory, 1, MEMORY_SIZE);
    if (b.memory
        != mmap(b.memory, MEMORY_SIZE, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0)) {
        abort();
    }
    if (!wrong) {
        reregister(&b, getpagesize(), ALL_ACCESS);
    }
    perform(IBV_WR_RDMA_WRITE, getpagesize());
}

static void foreign_address_handle(void)
{
    create_pair(IBV_QPT_UD);
    join();
    b.ah = exists(ibv_create_ah(b.pd, &a.attr.ah_attr), "ibv_create_ah");
    struct request request;
    describe(&request, &a, IBV_WR_SEND, 8, 0)->wr.ud.ah = wrong ? b.ah : a.ah;
    post_wr(&a, &request.wr);
}

static void take_cq_event(void)
{
    connect_pair();
    succeeds(ibv_req_notify_cq(a.cq, 0), "ibv_req_notify_cq");
    perform(IBV_WR_RDMA_WRITE, 8);
    struct ibv_cq *cq;
    void *context;
    succeeds(ibv_get_cq_event(a.channel, &cq, &context), "ibv_get_cq_event");
}

static void too_few_acknowledgements(void)
{
    take_cq_event();
    ibv_ack_cq_events(a.cq, 1 - wrong);
}

static void too_many_acknowledgements(void)
{
    take_cq_event();
    ibv_ack_cq_events(a.cq, 1 + wrong);
}

static void leak_one(void)
{
    connect_pair();
    if (wrong) {
        ibv_open_device(a.context->device);
    }
}

static void leak_all(void)
{
    connect_pair();
    if (wrong) {
        exit(0);
    }
}

const struct scenario scenarios[] = {SCENARIO(never_signalled),
                                     SCENARIO(send_depth),
                                     SCENARIO(receive_depth),
                                     SCENARIO(early_reuse),
                                     SCENARIO(reuse_before_retransmission),
                                     SCENARIO(inline_asked),
                                     SCENARIO(inline_posted),
                                     SCENARIO(read_sges),
                                     SCENARIO(receive_sges),
                                     SCENARIO(lid),
                                     SCENARIO(return_lid),
                                     SCENARIO(service_level),
                                     SCENARIO(path_bits),
                                     SCENARIO(second_pkey),
                                     SCENARIO(first_gid),
                                     SCENARIO(no_grh),
                                     SCENARIO(unequal_mtus),
                                     SCENARIO(large_mtu),
                                     SCENARIO(psn),
                                     SCENARIO(qp_access),
                                     SCENARIO(read_depth),
                                     SCENARIO(message_size),
                                     SCENARIO(datagram_size),
                                     SCENARIO(fields_of_failed_completion),
                                     SCENARIO(endless_retries),
                                     SCENARIO(cq_overrun),
                                     SCENARIO(placement_order),
                                     SCENARIO(unfenced_write),
                                     SCENARIO(atomics_beside_cpu),
                                     SCENARIO(atomic_alignment),
                                     SCENARIO(send_before_rts),
                                     SCENARIO(send_in_error),
                                     SCENARIO(skipped_state),
                                     SCENARIO(completions_after_destroy),
                                     SCENARIO(use_srq),
                                     SCENARIO(use_resize),
                                     SCENARIO(refused_resize),
                                     SCENARIO(inline_without_key),
                                     SCENARIO(use_solicited_events),
                                     SCENARIO(relaxed_writes),
                                     SCENARIO(threads_in_one_cq),
                                     SCENARIO(use_atomics),
                                     SCENARIO(use_immediate),
                                     SCENARIO(use_ud),
                                     SCENARIO(connect_without_rdma_cm),
                                     SCENARIO(no_receive),
                                     SCENARIO(rnr_retries),
                                     SCENARIO(acceptor_speaks_first),
                                     SCENARIO(read_sink_access),
                                     SCENARIO(local_completion),
                                     SCENARIO(peer_closes),
                                     SCENARIO(unsignalled_page),
                                     SCENARIO(completion_order),
                                     SCENARIO(local_bounds),
                                     SCENARIO(remote_bounds),
                                     SCENARIO(remote_access),
                                     SCENARIO(old_remote_key),
                                     SCENARIO(old_receive_key),
                                     SCENARIO(short_receive),
                                     SCENARIO(remapped_pages),
                                     SCENARIO(foreign_address_handle),
                                     SCENARIO(too_few_acknowledgements),
                                     SCENARIO(too_many_acknowledgements),
                                     SCENARIO(leak_one),
                                     SCENARIO(leak_all),
                                     {0}};
