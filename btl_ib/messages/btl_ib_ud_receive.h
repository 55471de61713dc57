/* Incoming datagrams: checked, put together into packets and delivered. */
#ifndef MCA_BTL_IB_UD_RECEIVE_H
#define MCA_BTL_IB_UD_RECEIVE_H

/* Polls the addresses in this set. Returns the number of datagrams. */
int mca_btl_ib_poll_datagrams(unsigned addresses);

#endif
