#include "counters.h"
#include "suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const names[] = {
    "send_messages",      "send_bytes",   "receive_messages", "receive_bytes", "put_messages",
    "put_bytes",          "get_messages", "get_bytes",        "atomics",       "work_requests",
    "completions",        "copied_bytes", "connections",      "recoveries",    "registrations",
    "receive_shortages",  "queue_pairs",  "pinned_bytes",     "datagrams",     "retransmissions",
    "closed_connections",
};

static MPI_T_pvar_session session;
/* Made once, since a counter reads as the change since its handle was made. */
static MPI_T_pvar_handle handles[LENGTH(names)];
static bool exist;

static bool open_counter(const char *name, MPI_T_pvar_handle *handle)
{
    char full_name[64];
    int index, elements;
    snprintf(full_name, sizeof(full_name), "btl_ib_%s", name);
    return (MPI_SUCCESS == MPI_T_pvar_get_index(full_name, MPI_T_PVAR_CLASS_COUNTER, &index)
            || MPI_SUCCESS == MPI_T_pvar_get_index(full_name, MPI_T_PVAR_CLASS_LEVEL, &index))
           && MPI_SUCCESS == MPI_T_pvar_handle_alloc(session, index, NULL, handle, &elements);
}

void counters_open(int thread_level)
{
    int provided;
    REQUIRE(MPI_SUCCESS == MPI_T_init_thread(thread_level, &provided));
    REQUIRE(MPI_SUCCESS == MPI_T_pvar_session_create(&session));
    exist = true;
    for (int i = 0; exist && i < LENGTH(names); i++) {
        exist = open_counter(names[i], &handles[i]);
    }
}

void counters_close(void)
{
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

bool counters_exist(void)
{
    return exist;
}

count_t counter(const char *name)
{
    int i = 0;
    while (i < LENGTH(names) && 0 != strcmp(name, names[i])) {
        i++;
    }
    REQUIRE(i < LENGTH(names));
    count_t value = 0;
    REQUIRE(!exist || MPI_SUCCESS == MPI_T_pvar_read(session, handles[i], &value));
    return value;
}

void counters_print(void)
{
    for (int i = 0; i < LENGTH(names); i++) {
        printf("MPI_T %d %s %llu\n", job.rank, names[i], counter(names[i]));
    }
}

size_t size_parameter(const char *name)
{
    char full_name[64];
    int index, elements;
    snprintf(full_name, sizeof(full_name), "btl_ib_%s", name);
    if (MPI_SUCCESS != MPI_T_cvar_get_index(full_name, &index)) {
        REQUIRE(!counters_exist());
        return 0;
    }
    MPI_T_cvar_handle handle;
    size_t value = 0;
    REQUIRE(MPI_SUCCESS == MPI_T_cvar_handle_alloc(index, NULL, &handle, &elements));
    REQUIRE(MPI_SUCCESS == MPI_T_cvar_read(handle, &value));
    MPI_T_cvar_handle_free(&handle);
    return value;
}

count_t process_status_bytes(const char *field)
{
    FILE *status = fopen("/proc/self/status", "r");
    REQUIRE(NULL != status);
    char line[256];
    size_t length = strlen(field);
    bool found = false;
    while (!found && NULL != fgets(line, sizeof(line), status)) {
        found = 0 == strncmp(line, field, length) && ':' == line[length];
    }
    fclose(status);
    REQUIRE(found);
    return strtoull(line + length + 1, NULL, 10) * KIB;
}

count_t sum_over_ranks(count_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, job.comm);
    return value;
}

count_t max_over_ranks(count_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UNSIGNED_LONG_LONG, MPI_MAX, job.comm);
    return value;
}
