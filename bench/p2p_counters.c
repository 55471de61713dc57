/* Reads the ib component's performance variables through MPI_T. */
#include "p2p.h"

#include <stdio.h>

const char *const counter_names[COUNTERS] = {"work_requests", "completions", "copied_bytes"};

static bool is_open;
static MPI_T_pvar_session session;
static MPI_T_pvar_handle handles[COUNTERS];

void counters_open(void)
{
    int provided;
    if (MPI_SUCCESS != MPI_T_init_thread(MPI_THREAD_SINGLE, &provided)
        || MPI_SUCCESS != MPI_T_pvar_session_create(&session)) {
        fail("MPI_T does not start");
    }
    for (int i = 0; i < COUNTERS; ++i) {
        char name[64];
        int index;
        int count;
        (void) snprintf(name, sizeof(name), "btl_ib_%s", counter_names[i]);
        if (MPI_SUCCESS != MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index)
            || MPI_SUCCESS != MPI_T_pvar_handle_alloc(session, index, NULL, &handles[i], &count)) {
            fail("no performance variable %s: -c needs the ib component", name);
        }
    }
    is_open = true;
}

void counters_read(double values[COUNTERS])
{
    for (int i = 0; i < COUNTERS; ++i) {
        unsigned long long value = 0;
        if (is_open && MPI_SUCCESS != MPI_T_pvar_read(session, handles[i], &value)) {
            fail("cannot read btl_ib_%s", counter_names[i]);
        }
        values[i] = (double) value;
    }
}

void counters_close(void)
{
    if (is_open) {
        MPI_T_pvar_session_free(&session);
        MPI_T_finalize();
        is_open = false;
    }
}
