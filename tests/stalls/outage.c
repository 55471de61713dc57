/* An outage at a chosen point of the program. There are four ranks, dealt to two hosts in turn.
 * The case has the model take the first host's port down at rank 2's first work request. */
#include "stalls.h"

#include <infiniband/verbs.h>
#include <signal.h>

/* Ranks 2 and 3 only cause the outage. */
static bool run_bystander(void)
{
    int word = 0;
    if (2 == job.rank) {
        event_wait("outage", 0);
        MPI_Ssend(&word, 1, MPI_INT, 3, 0, job.comm);
    } else if (3 == job.rank) {
        event_wait("outage", 0);
        MPI_Recv(&word, 1, MPI_INT, 2, 0, job.comm, MPI_STATUS_IGNORE);
    } else {
        return false;
    }
    event_wait("done", 1);
    return true;
}

/* For rank 0. Returns once its port is down. */
static void begin_outage(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    REQUIRE(NULL != devices && NULL != devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    REQUIRE(NULL != context);
    event_send("outage", 2);
    event_send("outage", 3);
    struct ibv_port_attr port;
    do {
        sleep_seconds(0.002);
        REQUIRE(0 == ibv_query_port(context, 1, &port));
    } while (IBV_PORT_ACTIVE == port.state);
    ibv_close_device(context);
    ibv_free_device_list(devices);
}

/* For rank 1. */
static void release_bystanders(void)
{
    event_send("done", 2);
    event_send("done", 3);
}

static void round_trips(int count)
{
    for (int i = 0; i < count; i++) {
        exchange_checked(1 - job.rank, 1 - job.rank, 0, 8, i);
    }
}

/* One message, which nothing answers; then both compute, and the outage comes. */
void outage_after_first_contact(void)
{
    if (run_bystander()) {
        return;
    }
    if (0 == job.rank) {
        send_checked(1, 0, 4, 0);
        sleep_seconds(options.seconds);
        begin_outage();
        event_send("computed", 1);
    } else {
        receive_checked(0, 0, 4, 0);
        event_wait("computed", 0);
    }
    round_trips(2);
    if (1 == job.rank) {
        release_bystanders();
    }
}

/* The sender makes no MPI call from its last send until everything has arrived. */
void outage_while_sender_computes(void)
{
    if (run_bystander()) {
        return;
    }
    int count = argument("count");
    size_t size = (size_t) argument("size");
    round_trips(argument("warm"));
    if (0 == job.rank) {
        begin_outage();
        for (int i = 0; i < count; i++) {
            send_checked(1, 1, size, i);
        }
        event_wait("received", 1);
    } else {
        for (int i = 0; i < count; i++) {
            receive_checked(0, 1, size, i);
        }
        event_send("received", 0);
        release_bystanders();
    }
}

/* The link returns while the rank that `stopped` names is still stopped. */
void outage_while_stopped(void)
{
    if (run_bystander()) {
        return;
    }
    round_trips(10);
    bool receiver_stops = 1 == argument("stopped");
    if (0 == job.rank) {
        if (receiver_stops) {
            await_stop(1);
        }
        begin_outage();
        message_t message = message_send(1, 1, 100, 1);
        if (!receiver_stops) {
            progress_seconds(0.6); /* until the adapter has given up */
            stop_seconds(options.seconds);
        }
        message_finish(&message);
    } else {
        if (receiver_stops) {
            announce_stop(0, options.seconds, SIGCONT);
        }
        receive_checked(0, 1, 100, 1);
    }
    round_trips(10);
    if (1 == job.rank) {
        release_bystanders();
    }
}
