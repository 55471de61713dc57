#include "tools/doctor/doctor.h"

#include "btl_ib/memory/btl_ib_cache.h"
#include "btl_ib/memory/btl_ib_monitor.h"

void examine_cache(host_row_t *host)
{
    mca_btl_ib_cache_mode_t mode = mca_btl_ib_cache_mode();
    mca_btl_ib_cause_t cause;
    if (BTL_IB_CACHE_OFF == mode) {
        PUT(host->cache, "off");
    } else if (BTL_IB_CACHE_HOOKED == mode) {
        PUT(host->cache, "hooked");
        add_finding(NOTE, "cache", "Unset it, unless the kernel refuses userfaultfd.",
                    "mpi_leave_pinned is 1, so the registration cache trusts memory hooks: pages "
                    "that are replaced without them make messages carry old data");
    } else if (0 == mca_btl_ib_monitor_start(&cause)) {
        mca_btl_ib_monitor_stop();
        PUT(host->cache, "monitored");
    } else {
        mca_btl_ib_text_t why = {0}, advice = {0};
        mca_btl_ib_append_cause(&why, cause);
        mca_btl_ib_monitor_append_advice(&advice, cause);
        PUT(host->cache, "off");
        add_finding(WARNING, "cache", advice.text, "the registration cache is off: %s", why.text);
    }
}
