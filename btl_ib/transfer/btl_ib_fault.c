/* The one message with which a job ends: host, port, peer, cause and cure. */
#include "btl_ib/fabric/btl_ib_pinning.h"
#include "btl_ib/transfer/btl_ib_endpoint.h"

#include <errno.h>

static const char *const cures[] = {
    [BTL_IB_CURE_FABRIC] = "Likely causes: the peer has died, or a cable, switch, route, firewall "
                           "or MTU between the two hosts is at fault. Run btl-ib-doctor on both.",
    [BTL_IB_CURE_BUFFER] = "Likely cause: the program freed a buffer or a window that was still "
                           "in use, or reached outside one.",
    [BTL_IB_CURE_PEER_MEMORY]
    = "Raise the locked-memory limit (ulimit -l) on the peer's host, or run fewer ranks there.",
    [BTL_IB_CURE_RELEASE] = "Likely causes: the two hosts have different builds of ib, or an "
                            "adapter or its driver is at fault; see dmesg on both.",
    [BTL_IB_CURE_PROGRAM] = "The program must finish its communication before MPI_Finalize.",
    [BTL_IB_CURE_ADAPTER] = "The adapter or its driver is at fault; see dmesg.",
};

void mca_btl_ib_append_peer(mca_btl_ib_text_t *text, const mca_btl_ib_peer_t *peer)
{
    mca_btl_ib_append(text, "rank %u%s on host %s", peer->name.vpid,
                      OPAL_PROC_MY_NAME.jobid == peer->name.jobid ? "" : " of another job",
                      NULL != peer->addresses ? peer->host : "(unknown)");
}

static void say_fatal(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_port_t *port,
                      const char *event, mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure)
{
    if (NULL == port) {
        port = NULL != endpoint && NULL != endpoint->pipe ? endpoint->pipe->port
                                                          : &mca_btl_ib_fabric.ports[0];
    }
    mca_btl_ib_text_t line = {0};
    mca_btl_ib_append(&line, "host %s rank %u port %s %s", mca_btl_ib_host(),
                      OPAL_PROC_MY_NAME.vpid, port->name, event);
    if (NULL != endpoint) {
        mca_btl_ib_append(&line, " ");
        mca_btl_ib_append_peer(&line, endpoint->peer);
    }
    mca_btl_ib_append(&line, ": ");
    mca_btl_ib_append_cause(&line, cause);
    mca_btl_ib_append(&line, ". ");
    if (BTL_IB_CURE_MEMORY == cure) {
        mca_btl_ib_append(&line, "This rank has pinned %llu KiB. ",
                          mca_btl_ib_fabric.totals.pinned_bytes >> 10);
        mca_btl_ib_append_limit_advice(&line);
    } else {
        mca_btl_ib_append(&line, "%s", cures[cure]);
    }
    mca_btl_ib_say("%s Ending the job.", line.text);
}

void mca_btl_ib_fatal(const mca_btl_ib_endpoint_t *endpoint, const mca_btl_ib_port_t *port,
                      const char *event, mca_btl_ib_cause_t cause, mca_btl_ib_cure_t cure)
{
    if (!mca_btl_ib_transfer.closing) {
        say_fatal(endpoint, port, event, cause, cure);
        mca_btl_ib_transfer.upper.end_job();
    }
}

void mca_btl_ib_fatal_packet(const mca_btl_ib_endpoint_t *endpoint, const char *what)
{
    mca_btl_ib_fatal(endpoint, NULL, "got a malformed packet from", (mca_btl_ib_cause_t){what, 0},
                     BTL_IB_CURE_RELEASE);
}

void mca_btl_ib_fatal_memory(const mca_btl_ib_endpoint_t *endpoint)
{
    mca_btl_ib_fatal(endpoint, NULL, "cannot send to",
                     (mca_btl_ib_cause_t){"no buffer can be pinned", ENOMEM}, BTL_IB_CURE_MEMORY);
}

void mca_btl_ib_out_of_memory(void)
{
    mca_btl_ib_say("host %s rank %u is out of memory; run fewer ranks per host. Ending the job.",
                   mca_btl_ib_host(), OPAL_PROC_MY_NAME.vpid);
    mca_btl_ib_transfer.upper.end_job();
    abort();
}
