#include "btl_ib/btl/btl_ib_modex.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Other hosts may go on seeing the old value of a key, so later rounds have keys of their own. All
 * ranks of a job count the same rounds, and the count lasts because this file is never unloaded. */
static unsigned rounds;
static char round_key[32];

/* The first round's key holds Open MPI's version and not ours, so that two releases of ib find each
 * other's records and can say that they differ. */
static const mca_base_component_t first_key = {MCA_BTL_DEFAULT_VERSION("ib")};

static char no_record;

void mca_btl_ib_start_round(void)
{
    (void) snprintf(round_key, sizeof(round_key), "btl.ib.round.%u", ++rounds);
}

bool mca_btl_ib_is_first_round(void)
{
    return 1 == rounds;
}

bool mca_btl_ib_publish(void *record, size_t size)
{
    int rc;
    OPAL_MODEX_SEND(rc, BTL_IB_MODEX_SCOPE, &first_key, record, size);
    if (0 == rc && rounds > 1) {
        OPAL_MODEX_SEND_STRING(rc, BTL_IB_MODEX_SCOPE, round_key, record, size);
    }
    return 0 == rc;
}

void mca_btl_ib_publish_no_record(void)
{
    (void) mca_btl_ib_publish(&no_record, sizeof(no_record));
}

#if OPAL_MAJOR_VERSION >= 5

/* Here a request for a key that is never published waits for ever, as on a host without ib. */
enum {
    SECONDS_PER_TRY = 2,
    MOST_TRIES = 30
};

static int wait_for(const mca_base_component_t *component, opal_process_name_t name)
{
    pmix_proc_t rank;
    pmix_info_t timeout;
    pmix_value_t *value = NULL;
    int seconds = SECONDS_PER_TRY;
    OPAL_PMIX_CONVERT_NAME(&rank, &name);
    PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
    char *key = mca_base_component_to_string(component);
    int rc = NULL != key ? PMIx_Get(&rank, key, &timeout, 1, &value) : PMIX_ERR_NOMEM;
    free(key);
    if (NULL != value) {
        PMIX_VALUE_RELEASE(value);
    }
    return rc;
}

/* A timeout alone may come of a busy launcher. But a rank's keys arrive together, so one whose tcp
 * addresses are here without a record has none. */
static int fetch_first_key(opal_process_name_t name, void **bytes, size_t *size)
{
    static const mca_base_component_t tcp_key = {MCA_BTL_DEFAULT_VERSION("tcp")};
    static atomic_bool last_had_none; /* then the next is likely to be of the same host */
    bool asks_for_tcp = last_had_none;
    int rc = PMIX_ERR_TIMEOUT;
    for (int i = 0; i < MOST_TRIES && PMIX_ERR_TIMEOUT == rc; ++i) {
        rc = wait_for(asks_for_tcp ? &tcp_key : &first_key, name);
        rc = asks_for_tcp && PMIX_SUCCESS != rc ? PMIX_ERR_TIMEOUT : rc;
        asks_for_tcp = !asks_for_tcp;
    }
    OPAL_MODEX_RECV_IMMEDIATE(rc, &first_key, &name, bytes, size);
    last_had_none = 0 != rc;
    return rc;
}

static bool answers_soon(opal_process_name_t name)
{
    static bool has_waited;
    has_waited = has_waited || PMIX_ERR_TIMEOUT == wait_for(&first_key, name);
    return !has_waited;
}

#else

static int fetch_first_key(opal_process_name_t name, void **bytes, size_t *size)
{
    int rc;
    OPAL_MODEX_RECV(rc, &first_key, &name, bytes, size);
    return rc;
}

static bool answers_soon(opal_process_name_t name)
{
    (void) name;
    return true;
}

#endif

bool mca_btl_ib_fetch_record(opal_process_name_t name, void **bytes, size_t *size)
{
    int rc = fetch_first_key(name, bytes, size);
    if (0 == rc && rounds > 1 && OPAL_PROC_MY_NAME.jobid == name.jobid) {
        free(*bytes);
        *bytes = NULL;
        OPAL_MODEX_RECV_STRING(rc, round_key, &name, bytes, size);
    }
    return 0 == rc && *size > sizeof(no_record);
}

bool mca_btl_ib_has_ports(opal_process_name_t name)
{
    void *bytes = NULL;
    size_t size = 0;
    bool found = answers_soon(name) && mca_btl_ib_fetch_record(name, &bytes, &size);
    free(bytes);
    return found;
}
