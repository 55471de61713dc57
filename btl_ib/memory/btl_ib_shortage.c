#include "btl_ib/memory/btl_ib_shortage.h"

static void append_limit(mca_btl_ib_text_t *text, unsigned long long kib)
{
    mca_btl_ib_append(text,
                      "The locked-memory limit (ulimit -l) is %llu KiB. Ranks inherit it from the "
                      "batch system's daemon or from sshd: set LimitMEMLOCK=infinity in that "
                      "service, or memlock unlimited in /etc/security/limits.conf.",
                      kib);
}

void mca_btl_ib_append_limit_advice(mca_btl_ib_text_t *text)
{
    append_limit(text, mca_btl_ib_pinning_limit() >> 10);
}

void mca_btl_ib_append_shortage(mca_btl_ib_text_t *text, mca_btl_ib_shortage_t shortage,
                                const char *holder)
{
    switch (shortage.resource) {
    case BTL_IB_LOCKED_MEMORY:
        mca_btl_ib_append(text, "Locked memory has run out: %s holds %u KiB. ", holder,
                          shortage.held);
        append_limit(text, shortage.limit);
        return;
    case BTL_IB_REGIONS:
        mca_btl_ib_append(text, "Memory regions have run out: %s holds %u, and max_mr is %u",
                          holder, shortage.held, shortage.limit);
        break;
    case BTL_IB_QUEUE_PAIRS:
        mca_btl_ib_append(text, "Queue pairs have run out: %s holds %u, and max_qp is %u", holder,
                          shortage.held, shortage.limit);
        break;
    default:
        mca_btl_ib_append(text,
                          "The host or the adapter of %s is out of memory; run fewer ranks "
                          "per host.",
                          holder);
        return;
    }
    mca_btl_ib_append(text, " for all processes on the adapter. Run fewer ranks per host; rdma "
                            "resource shows who holds the rest.");
}
