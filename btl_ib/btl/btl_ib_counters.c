/* The counters, as MPI_T performance variables and as the report at finalize. */
#include "btl_ib/btl/btl_ib.h"

#include "opal/mca/base/mca_base_pvar.h"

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
    {TRAFFIC(put_messages), BY_PORT, "RDMA writes completed; a split put counts once per piece"},
    {TRAFFIC(put_bytes), BY_PORT, "Bytes written by RDMA"},
    {TRAFFIC(get_messages), BY_PORT,
     "RDMA reads completed; a large message is read by its receiver"},
    {TRAFFIC(get_bytes), BY_PORT, "Bytes read by RDMA"},
    {TRAFFIC(atomics), BY_PORT, "Atomic operations completed"},
    {TRAFFIC(work_requests), OVER_PORTS, "Sends, writes, reads and atomics posted to the adapter"},
    {TRAFFIC(completions), OVER_PORTS, "Completions polled, of sends and of receives"},
    {TRAFFIC(copied_bytes), OVER_PORTS,
     "Bytes copied an extra time: under backlog, or out of a ring"},
    {TOTALS(connections), TOTAL, "Queue pairs connected, by either end"},
    {TOTALS(recoveries), TOTAL, "Lost connections that were replaced"},
    {TOTALS(registrations), TOTAL, "Memory registrations, one per device"},
    {TOTALS(receive_shortages), TOTAL,
     "Bursts that used up, or nearly, the shared receive buffers"},
    {TOTALS(queue_pairs), LEVEL, "Reliable queue pairs that exist now"},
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

static int read_variable(const mca_base_pvar_t *variable, void *value, void *object)
{
    (void) object;
    *(unsigned long long *) value = value_of(variable->ctx);
    return OPAL_SUCCESS;
}

void mca_btl_ib_counters_register(void)
{
    for (const counter_t *counter = counters; counter < counters + COUNTER_COUNT; ++counter) {
        (void) mca_base_component_pvar_register(
            &mca_btl_ib_component.btl_version, counter->name, counter->help, OPAL_INFO_LVL_4,
            LEVEL == counter->kind ? MCA_BASE_PVAR_CLASS_LEVEL : MCA_BASE_PVAR_CLASS_COUNTER,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_variable, NULL, NULL,
            (void *) counter);
    }
}

void mca_btl_ib_counters_report(void)
{
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        const mca_btl_ib_port_t *port = &mca_btl_ib_fabric.ports[i];
        mca_btl_ib_text_t values = {0};
        bool carried = false;
        for (const counter_t *counter = counters; BY_PORT == counter->kind; ++counter) {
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
