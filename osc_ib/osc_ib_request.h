/* What outlives the call that began an access: the program's request, the registration of its
 * buffer, or the place in a scattered result. Most accesses need none of these, and get no request.
 */
#ifndef MCA_OSC_IB_REQUEST_H
#define MCA_OSC_IB_REQUEST_H

#include "osc_ib/osc_ib_cursor.h"

#include "ompi/request/request.h"

typedef struct {
    ompi_request_t super;
    unsigned holders; /* the call, and each pending step that uses the program's buffers */
    mca_btl_ib_region_t *region;
    mca_osc_ib_cursor_t result;
} mca_osc_ib_request_t;

/* Makes the request if there is none yet. The call then holds it. */
mca_osc_ib_request_t *mca_osc_ib_request_ensure(mca_osc_ib_request_t **request, ompi_win_t *win);
/* The last holder to let go completes the request. */
void mca_osc_ib_request_release(mca_osc_ib_request_t *request);

#endif
