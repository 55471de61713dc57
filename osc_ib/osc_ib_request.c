#include "osc_ib/osc_ib_request.h"

static void destruct(ompi_request_t *request)
{
    OMPI_REQUEST_FINI(request);
}

static OBJ_CLASS_INSTANCE(mca_osc_ib_request_t, ompi_request_t, NULL, destruct);

static int free_request(ompi_request_t **request)
{
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

mca_osc_ib_request_t *mca_osc_ib_request_ensure(mca_osc_ib_request_t **request, ompi_win_t *win)
{
    if (NULL == *request) {
        mca_osc_ib_request_t *made = mca_btl_ib_check_allocation(OBJ_NEW(mca_osc_ib_request_t));
        OMPI_REQUEST_INIT(&made->super, false);
        made->super.req_type = OMPI_REQUEST_WIN;
        made->super.req_state = OMPI_REQUEST_ACTIVE;
        made->super.req_status = ompi_status_empty;
        made->super.req_mpi_object.win = win;
        made->super.req_free = free_request;
        made->holders = 1;
        made->region = NULL;
        made->result.blocks = NULL;
        *request = made;
    }
    return *request;
}

void mca_osc_ib_request_release(mca_osc_ib_request_t *request)
{
    if (0 != --request->holders) {
        return;
    }
    if (NULL != request->region) {
        mca_osc_ib_core.deregister(request->region);
    }
    mca_osc_ib_cursor_close(&request->result);
    (void) ompi_request_complete(&request->super, true);
    OBJ_RELEASE(request);
}
