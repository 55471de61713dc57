#include "btl_ib/core/btl_ib_counters.h"

#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/fabric/btl_ib_fabric.h"

typedef struct {
    const char *name;
    size_t offset;
    enum {
        BY_PORT,
        OVER_PORTS,
        TOTAL,
        LEVEL
    } kind; /* the report shows the first for each port */
    const char *help;
} counter_t;

#define TRAFFIC(name) #name, offsetof(mca_btl_ib_traffic_t, name)
#define TOTALS(name)  #name, offsetof(mca_btl_ib_totals_t, name)

static const counter_t counters[] = {
    {TRAFFIC(send_messages), BY_PORT, "Messages sent, Open MPI's own control messages included"},
    {TRAFFIC(send_bytes), BY_PORT, "Bytes of the messages sent, with Open MPI's headers"},
    {TRAFFIC(receive_messages), BY_PORT, "Messages received"},
    {TRAFFIC(receive_bytes), BY_PORT, "Bytes of the messages received"},
    {TRAFFIC(put_messages), BY_PORT, "RDMA writes completed; a split put counts once per segment"},
    {TRAFFIC(put_bytes), BY_PORT, "Bytes written by RDMA"},
    {TRAFFIC(get_messages), BY_PORT,
     "RDMA reads completed; a large message is read by its receiver"},
    {TRAFFIC(get_bytes), BY_PORT, "Bytes read by RDMA"},
    {TRAFFIC(atomics), BY_PORT, "Atomic operations and accumulates, by the adapter or by message"},
    {TRAFFIC(work_requests), OVER_PORTS, "Sends, writes, reads and atomics posted to the adapter"},
    {TRAFFIC(completions), OVER_PORTS, "Completions polled, of sends and of receives"},
    {TRAFFIC(copied_bytes), OVER_PORTS,
     "Bytes copied an extra time: under backlog, out of a ring, for datagrams, or while the rank "
     "computes"},
    {TRAFFIC(datagrams), OVER_PORTS, "Datagrams sent to peers without a connection, ACKs included"},
    {TRAFFIC(retransmissions), OVER_PORTS, "Datagrams sent again, because one was lost"},
    {TOTALS(connections), TOTAL, "Queue pairs connected, by either end"},
    {TOTALS(closed_connections), TOTAL,
     "Queue pairs closed to make room or to return to a better path"},
    {TOTALS(recoveries), TOTAL, "Lost connections that were replaced"},
    {TOTALS(registrations), TOTAL, "Memory registrations, one per device"},
    {TOTALS(receive_shortages), TOTAL,
     "Bursts that used up, or nearly, the shared receive buffers"},
    {TOTALS(queue_pairs), LEVEL, "Queue pairs that connections hold now"},
    {TOTALS(pinned_bytes), LEVEL, "Bytes registered now, counted once per device"},
};

enum {
    COUNTER_COUNT = sizeof(counters) / sizeof(*counters)
};

static unsigned long long port_value(const counter_t *counter, const mca_btl_ib_port_t *port)
{
    return *(const unsigned long long *) (const void *) ((const char *) &port->traffic
                                                         + counter->offset);
}

static unsigned long long value_of(const counter_t *counter)
{
    if (counter->kind >= TOTAL) {
        return *(atomic_ullong *) (void *) ((char *) &mca_btl_ib_fabric.totals + counter->offset);
    }
    unsigned long long sum = 0;
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        sum += port_value(counter, &mca_btl_ib_fabric.ports[i]);
    }
    return sum;
}

bool mca_btl_ib_counter_describe(int index, mca_btl_ib_counter_t *counter)
{
    if (index < COUNTER_COUNT) {
        *counter = (mca_btl_ib_counter_t){counters[index].name, counters[index].help,
                                          LEVEL == counters[index].kind};
    }
    return index < COUNTER_COUNT;
}

unsigned long long mca_btl_ib_counter_value(int index)
{
    mca_btl_ib_enter();
    unsigned long long value = value_of(&counters[index]);
    mca_btl_ib_leave();
    return value;
}

void mca_btl_ib_counters_report(void)
{
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        const mca_btl_ib_port_t *port = &mca_btl_ib_fabric.ports[i];
        mca_btl_ib_text_t values = {0};
        bool carried = false;
        for (const counter_t *counter = counters; counter < counters + COUNTER_COUNT; ++counter) {
            if (BY_PORT != counter->kind) {
                continue;
            }
            carried |= port_value(counter, port) > 0;
            mca_btl_ib_append(&values, " %s=%llu", counter->name, port_value(counter, port));
        }
        if (carried) {
            mca_btl_ib_say("report: host %s rank %u port %s%s", mca_btl_ib_host(),
                           OPAL_PROC_MY_NAME.vpid, port->name, values.text);
        }
    }
    mca_btl_ib_text_t values = {0};
    for (const counter_t *counter = counters; counter < counters + COUNTER_COUNT; ++counter) {
        mca_btl_ib_append(&values, " %s=%llu", counter->name, value_of(counter));
    }
    mca_btl_ib_say("report: host %s rank %u total%s", mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid,
                   values.text);
}
