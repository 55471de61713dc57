/* The UD queue pair of each of our addresses, which carries the packets of peers that have no
 * connection. A datagram that cannot be sent or received is simply lost. */
#ifndef MCA_BTL_IB_UD_QP_H
#define MCA_BTL_IB_UD_QP_H

#include "btl_ib/base/btl_ib_clock.h"
#include "btl_ib/fabric/btl_ib_fabric.h"

enum {
    BTL_IB_LONGEST_DATAGRAM = 4096,
    BTL_IB_UD_SLABS = 32,
};

typedef struct {
    struct ibv_qp *verbs; /* NULL if this address has no datagrams */
    const mca_btl_ib_local_address_t *address;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq, *receive_cq;
    uint32_t mtu, max_inline;

    struct ibv_mr *send_slots; /* on a port that stands by, pinned at first use */
    uint32_t posted, completed;

    struct ibv_mr *slabs[BTL_IB_UD_SLABS];
    unsigned slab_count, most_slabs;
    unsigned slab_order; /* a slab has 2 to this power buffers */
    unsigned burst;      /* datagrams since the queue was last found empty */

    bool is_armed;   /* its next datagram raises an event, solicited or not */
    bool was_used;   /* since the timer last ran */
    bool has_failed; /* and could not be restarted */
    mca_btl_ib_time_t used_at;
} mca_btl_ib_ud_qp_t;

typedef struct {
    /* A bit for each address. A busy one is polled in every progress call. One that is not in use
     * is left to the service thread. */
    uint32_t open, running, in_use, busy;
    /* Datagrams are polled in the progress calls whose number has none of these bits. */
    unsigned poll_mask;
    mca_btl_ib_ud_qp_t at[BTL_IB_MAX_ADDRESSES];
} mca_btl_ib_ud_qps_t;

enum {
    BTL_IB_POLLS_PER_QUIET_UD = 32
};

extern __attribute__((visibility("hidden"))) mca_btl_ib_ud_qps_t mca_btl_ib_ud_qps;

/* Gives each queue pair's number, or 0 for an address that has none. Pins nothing yet. */
void mca_btl_ib_ud_qps_open(uint32_t numbers[BTL_IB_MAX_ADDRESSES]);
/* Posts the receives. An address whose buffers cannot be pinned does without datagrams. */
void mca_btl_ib_ud_qps_start(unsigned expected_peers);
void mca_btl_ib_ud_qps_close(void);
/* For an address of ours: follows its partition to another index, or ends its datagrams. */
void mca_btl_ib_ud_qps_restart(int address);
void mca_btl_ib_ud_qps_stop(int address);

/* Takes any UD queue pair from any state to RTS, with the same number and nothing posted. Returns
 * an error number. */
int mca_btl_ib_ud_restart(struct ibv_qp *qp, const mca_btl_ib_local_address_t *address,
                          uint32_t qkey);

/* Returns where to write the next datagram, or NULL if the send queue is full. */
void *mca_btl_ib_ud_reserve(mca_btl_ib_ud_qp_t *qp);
void mca_btl_ib_ud_post(mca_btl_ib_ud_qp_t *qp, struct ibv_ah *handle, uint32_t remote_number,
                        uint32_t size, bool solicited);
/* Copies the next datagram out. False if there is none. */
bool mca_btl_ib_ud_receive(mca_btl_ib_ud_qp_t *qp, char to[BTL_IB_LONGEST_DATAGRAM], uint32_t *size,
                           uint32_t *remote_number);

/* A queue that has run out of receives drops even a solicited datagram. So unless the rank is known
 * to poll, every datagram must raise an event. The caller of these two must then poll. */
void mca_btl_ib_ud_take_events(mca_btl_ib_ud_qp_t *qp);
void mca_btl_ib_ud_qps_arm(void);
bool mca_btl_ib_ud_qps_await_arming(void);
/* Stops polling those that have fallen quiet in every call. Returns true if it has armed one. */
bool mca_btl_ib_ud_qps_run_timer(void);

#endif
