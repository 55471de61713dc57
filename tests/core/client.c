#include "client.h"

#include <dlfcn.h>
#include <pthread.h>

const mca_btl_ib_core_t *core;
mca_btl_ib_endpoint_t *peer;
int peer_rank;
size_t longest;

static pthread_t main_thread;
static count_t connections, queue_pairs;

void client_open(void)
{
    REQUIRE(2 == job.size);
    __typeof__(mca_btl_ib_core_get) *core_get = dlsym(RTLD_DEFAULT, "mca_btl_ib_core_get");
    REQUIRE(NULL != core_get);
    EXPECT(NULL == core_get(BTL_IB_CORE_VERSION + 1), "got a table of an unknown version");
    core = core_get(BTL_IB_CORE_VERSION);
    REQUIRE(NULL != core);

    peer_rank = 1 - job.rank;
    exchange_checked(peer_rank, peer_rank, 0, 8, 0);
    connections = counter("connections");
    queue_pairs = counter("queue_pairs");
    EXPECT(queue_pairs > 0, "MPI's messages have no queue pair");

    const opal_process_name_t name = {OPAL_PROC_MY_NAME.jobid, peer_rank};
    peer = core->endpoint_get(name);
    REQUIRE(NULL != peer && peer == core->endpoint_get(name));
    core->listen();
    mca_btl_ib_lock(core);
    EXPECT(name.vpid == core->endpoint_name(peer).vpid, "the endpoint has another name");
    longest = core->max_message(peer);
    mca_btl_ib_unlock(core);
}

bool on_main_thread(void)
{
    return pthread_equal(main_thread, pthread_self());
}

void expect_no_new_queue_pair(void)
{
    EXPECT(connections == counter("connections"), "%llu new connections",
           counter("connections") - connections);
    EXPECT(counter("queue_pairs") <= queue_pairs, "%llu queue pairs, where MPI alone had %llu",
           counter("queue_pairs"), queue_pairs);
}

void await_count(const atomic_int *count, int goal, bool polls)
{
    while (*count < goal) {
        if (polls) {
            make_progress();
        } else {
            sleep_seconds(0.001);
        }
    }
}

int main(int argc, char **argv)
{
    static const test_t tests[] = {{"foreground", foreground, 0},
                                   {"background", background, 0},
                                   {"completions", completions, 0},
                                   {"rdma", rdma, 0},
                                   {0}};
    main_thread = pthread_self();
    return scenario_main(argc, argv, tests);
}
