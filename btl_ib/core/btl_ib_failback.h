/* Brings traffic back to a better path, once that has stayed up.
 *
 * Failed paths that are missed get a check now and then. When one is restored, the connections that
 * would rather be on it are closed in order, which loses nothing, and the next ones take it. All
 * this happens in passing: a rank without traffic is not woken for it. */
#ifndef MCA_BTL_IB_FAILBACK_H
#define MCA_BTL_IB_FAILBACK_H

void mca_btl_ib_run_failback_timer(void);

#endif
