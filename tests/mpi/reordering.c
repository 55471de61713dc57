/* A BTL may deliver out of order, though shared memory seldom does. This program stands between the
 * BTL and pml ib at rank 1, and turns each run of eager messages round. */
#include "pml_ib/pml_ib_btl_route.h"

enum {
    RUN = 5,
    RUNS = 20,
    LONGEST = 64
};

static mca_btl_active_message_callback_t *const handler
    = &mca_btl_base_active_message_trigger[PML_IB_BTL_TAGS + PML_IB_EAGER];
static mca_btl_base_module_recv_cb_fn_t pml;
static int reversed;

PML_IB_BTL_CALLBACK(hold, descriptor)
{
    static char messages[RUN][LONGEST];
    static int count;
    size_t size = descriptor->des_segments->seg_len;
    memcpy(messages[count++], descriptor->des_segments->seg_addr.pval, MIN(size, LONGEST));
    if (RUN == count) {
        handler->cbfunc = pml;
        for (; count > 0; ++reversed) {
            mca_btl_ib_dispatch(btl, NULL, PML_IB_BTL_TAG(descriptor), messages[--count], size);
        }
        handler->cbfunc = hold;
    }
}

int main(int argc, char **argv)
{
    int rank, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pml = handler->cbfunc;
    if (1 == rank) {
        handler->cbfunc = hold;
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < RUN * RUNS; ++i) {
        int value = i;
        if (0 == rank) {
            MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        wrong += value != i;
    }
    handler->cbfunc = pml;
    printf("rank %d: %d reversed, %d wrong\n", rank, reversed, wrong);
    return MPI_Finalize();
}
