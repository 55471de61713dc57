/* Right programs that print what the model's faults did to them. */
#include "pair.h"

#include <stdio.h>

enum {
    GRH_SIZE = 40,
    SLOT = 64
};

static void print_arrival(struct ibv_wc completion)
{
    putchar(b.memory[completion.wr_id + GRH_SIZE]);
    post_receive(&b, completion.wr_id, SLOT);
}

static void send_alphabet(void)
{
    create_pair(IBV_QPT_UD);
    join();
    for (int i = 0; i < DEPTH; ++i) {
        post_receive(&b, i * SLOT, SLOT);
    }
    for (a.memory[0] = 'a'; a.memory[0] <= 'z'; ++a.memory[0]) {
        perform(IBV_WR_SEND, 1);
        for (struct ibv_wc completion; 1 == ibv_poll_cq(b.cq, 1, &completion);) {
            print_arrival(completion);
        }
    }
}

/* Prints the letters in the order of their arrival. */
static void datagrams(void)
{
    send_alphabet();
    putchar('\n');
}

static void late_datagram(void)
{
    send_alphabet();
    print_arrival(await_success(&b));
    putchar('\n');
}

/* Writes 1, 2, 3 ... until a write fails. */
static void write_until_failure(void)
{
    connect_pair();
    struct ibv_wc completion;
    do {
        ++*(int *) a.memory;
        post(&a, IBV_WR_RDMA_WRITE, sizeof(int), IBV_SEND_SIGNALED);
        completion = next_completion(&a);
    } while (IBV_WC_SUCCESS == completion.status);
    printf("write %d ended with status %d; %d had landed\n", *(int *) a.memory, completion.status,
           *(int *) b.memory);
}

static void late_write(void)
{
    write_until_failure();
    while (*(int *) a.memory != *(volatile int *) b.memory) {
        usleep(1000);
    }
    printf("then it landed\n");
}

static void late_write_to_halted_target(void)
{
    write_until_failure();
    move_to(&b, IBV_QPS_ERR);
    sleep(1);
    ibv_poll_cq(a.cq, 1, &(struct ibv_wc){0});
    printf("and still %d\n", *(int *) b.memory);
}

static void print_port(void)
{
    struct ibv_port_attr port;
    succeeds(ibv_query_port(a.context, 1, &port), "ibv_query_port");
    printf("%s\n", ibv_port_state_str(port.state));
}

static void port_lost(void)
{
    write_until_failure();
    await_event(&a, IBV_EVENT_PORT_ERR);
    print_port();
}

static void port_returns(void)
{
    connect_pair();
    post(&a, IBV_WR_RDMA_WRITE, 8, 0);
    await_event(&a, IBV_EVENT_PORT_ERR);
    await_event(&a, IBV_EVENT_PORT_ACTIVE);
    print_port();
}

static void change(enum ibv_event_type event)
{
    write_until_failure();
    await_event(&a, event);
    struct ibv_port_attr port;
    __be16 first;
    succeeds(ibv_query_port(a.context, 1, &port), "ibv_query_port");
    succeeds(ibv_query_pkey(a.context, 1, 0, &first), "ibv_query_pkey");
    printf("LID %#x, first key %#x\n", port.lid, be16toh(first));
}

static void lid_changes(void)
{
    change(IBV_EVENT_LID_CHANGE);
}

static void partitions_change(void)
{
    change(IBV_EVENT_PKEY_CHANGE);
}

static void device_fails(void)
{
    connect_pair();
    post(&a, IBV_WR_RDMA_WRITE, 8, 0);
    await_event(&a, IBV_EVENT_DEVICE_FATAL);
    printf("%d completions\n", ibv_poll_cq(a.cq, 1, &(struct ibv_wc){0}));
    exists(ibv_alloc_pd(a.context), "ibv_alloc_pd");
}

static void set_up(void)
{
    connect_pair();
}

static struct ibv_qp *create_qp(uint32_t depth, uint32_t inline_size)
{
    struct ibv_qp_init_attr wanted = {.send_cq = a.cq,
                                      .recv_cq = a.cq,
                                      .cap = {.max_send_wr = depth, .max_inline_data = inline_size},
                                      .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = exists(ibv_create_qp(a.pd, &wanted), "ibv_create_qp");
    printf("asked for %u inline and got %u\n", inline_size, wanted.cap.max_inline_data);
    return qp;
}

static void large_queues(void)
{
    connect_pair();
    succeeds(ibv_resize_cq(a.cq, 1024), "ibv_resize_cq");
    struct ibv_qp *qps[] = {create_qp(64, 256), create_qp(128, 64)};
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = 1024, .max_sge = 1}};
    ibv_destroy_srq(exists(ibv_create_srq(a.pd, &wanted), "ibv_create_srq"));
    ibv_destroy_qp(qps[0]);
    ibv_destroy_qp(qps[1]);
}

static void refused_sends(void)
{
    create_pair(IBV_QPT_RC);
    a.attr.rnr_retry = 2;
    join();
    struct request first, second;
    describe(&first, &a, IBV_WR_SEND, 1000, 0)->next = describe(&second, &a, IBV_WR_SEND, 30, 0);
    post_wr(&a, &first.wr);
    next_completion(&a);
}

const struct scenario scenarios[] = {SCENARIO(datagrams),
                                     SCENARIO(late_datagram),
                                     SCENARIO(write_until_failure),
                                     SCENARIO(late_write),
                                     SCENARIO(late_write_to_halted_target),
                                     SCENARIO(port_lost),
                                     SCENARIO(port_returns),
                                     SCENARIO(lid_changes),
                                     SCENARIO(partitions_change),
                                     SCENARIO(device_fails),
                                     SCENARIO(set_up),
                                     SCENARIO(large_queues),
                                     SCENARIO(refused_sends),
                                     {0}};
