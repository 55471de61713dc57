/* A session ends without a barrier, so sends that have completed may still be on their way. The
 * process lingers until each peer has them, for as long as that peer lives. */
#ifndef MCA_BTL_IB_LINGER_H
#define MCA_BTL_IB_LINGER_H

/* After the service thread has ended. */
void mca_btl_ib_linger(void);
/* Tells peers over the fabric that this process is leaving, so that they do not try to recover. It
 * waits for their replies for a bounded time. */
void mca_btl_ib_say_goodbye(void);

#endif
