/* From the settings to open ports, or to one true reason why there are none. */
#include "btl_ib/btl/btl_ib.h"
#include "btl_ib/fabric/btl_ib_memory.h"
#include "btl_ib/fabric/btl_ib_pinning.h"

#include <errno.h>

static void append_ports(mca_btl_ib_text_t *text, const mca_btl_ib_survey_t *survey)
{
    if (0 == survey->port_count) {
        mca_btl_ib_append(text, " libibverbs finds no RDMA device; check the adapter's driver and "
                                "its provider (ibverbs-providers) with ibv_devinfo");
    }
    for (int i = 0; i < survey->port_count; ++i) {
        mca_btl_ib_append(text, "%s %s was passed over: %s", i > 0 ? "." : "",
                          survey->ports[i].name, survey->ports[i].passed_over);
    }
}

static void check_list(const mca_btl_ib_survey_t *survey)
{
    bool including = mca_btl_ib_settings.include.count > 0;
    const mca_btl_ib_patterns_t *list
        = including ? &mca_btl_ib_settings.include : &mca_btl_ib_settings.exclude;
    mca_btl_ib_text_t unknown = {0};
    for (int i = 0; i < list->count; ++i) {
        /* To exclude a range that this host is not in is no mistake. */
        if (!(survey->patterns_matched >> i & 1)
            && (including || '\0' != list->patterns[i].name[0])) {
            mca_btl_ib_append(&unknown, " %s", list->patterns[i].text);
        }
    }
    if (unknown.length > 0) {
        mca_btl_ib_say_once_per_host(
            "btl_ib_if_%s names what this host does not have:%s. It has:%s",
            including ? "include" : "exclude", unknown.text, survey->choices.text);
    }
}

static void explain_choice(const mca_btl_ib_survey_t *survey, const mca_btl_ib_ranking_t *ranking)
{
    static const char *const distances[] = {"near", "same socket", "far"};
    for (int i = 0; i < survey->port_count; ++i) {
        const mca_btl_ib_surveyed_port_t *port = &survey->ports[i];
        if ('\0' != port->passed_over[0]) {
            mca_btl_ib_explain("%s was passed over: %s", port->name, port->passed_over);
            continue;
        }
        int place = 0;
        while (place < ranking->count && i != ranking->ports[place]) {
            ++place;
        }
        mca_btl_ib_text_t line = {0};
        mca_btl_ib_append(&line, "%s (%s, %u Mbit/s, %s) ", port->name,
                          mca_btl_ib_fabric_name(port->fabric), port->speed,
                          distances[port->distance]);
        if (place == ranking->count) {
            mca_btl_ib_explain("%sis not needed: btl_ib_max_rails is %d, and others are faster, "
                               "nearer or this rank's turn",
                               line.text, mca_btl_ib_settings.max_rails);
            continue;
        }
        if (place < ranking->rail_count) {
            mca_btl_ib_append(&line, "is choice %d", place + 1);
        } else {
            mca_btl_ib_append(&line, "is open because every rank of this host has it");
        }
        mca_btl_ib_append(&line, ", by %s", BTL_IB_METHOD_UD == port->method ? "ud" : "rdmacm");
        for (int k = 0; k < port->address_count; ++k) {
            mca_btl_ib_append(&line, "; ");
            mca_btl_ib_append_address(&line, &port->addresses[k].wire);
            mca_btl_ib_append(&line, " at GID index %d", port->addresses[k].gid_index);
        }
        mca_btl_ib_explain("%s", line.text);
    }
}

static bool limit_suffices(void)
{
    uint64_t needed = mca_btl_ib_pinning_needed(mca_btl_ib_fabric.device_count);
    if (mca_btl_ib_pinning_limit() >= needed) {
        return true;
    }
    mca_btl_ib_text_t advice = {0};
    mca_btl_ib_append_limit_advice(&advice);
    mca_btl_ib_say_once_per_host("ib is left out: each rank needs to lock at least %llu KiB. %s",
                                 (unsigned long long) needed >> 10, advice.text);
    return false;
}

static bool listen_on_ports(mca_btl_ib_survey_t *survey, const mca_btl_ib_ranking_t *ranking,
                            mca_btl_ib_record_t *record)
{
    mca_btl_ib_cause_t cause;
    const mca_btl_ib_port_t *failed = mca_btl_ib_connect_open(record, &cause);
    if (NULL != failed) {
        mca_btl_ib_text_t why = {0};
        mca_btl_ib_append_cause(&why, cause);
        mca_btl_ib_pass_over(&survey->ports[ranking->ports[failed - mca_btl_ib_fabric.ports]],
                             "it cannot listen: %s", why.text);
    }
    return NULL == failed;
}

typedef enum {
    OPEN,
    NO_PORT,
    LIMIT_TOO_LOW
} outcome_t;

/* A port that fails to open is passed over, and the rest are ranked again. */
static outcome_t open_ports(mca_btl_ib_survey_t *survey, mca_btl_ib_ranking_t *ranking,
                            mca_btl_ib_record_t *record)
{
    for (;;) {
        mca_btl_ib_survey_rank(survey, opal_process_info.my_local_rank, ranking);
        if (0 == ranking->count) {
            return NO_PORT;
        }
        if (!mca_btl_ib_fabric_open(survey, ranking)) {
            continue;
        }
        bool enough = limit_suffices();
        if (enough && listen_on_ports(survey, ranking, record)) {
            return OPEN;
        }
        mca_btl_ib_fabric_close(survey);
        if (!enough) {
            return LIMIT_TOO_LOW;
        }
    }
}

static bool open_fabric(mca_btl_ib_survey_t *survey, mca_btl_ib_record_t *record)
{
    if (survey->port_count > 0) {
        mca_btl_ib_params_check_spelling();
        mca_btl_ib_pinning_open();
    }
    mca_btl_ib_ranking_t ranking;
    outcome_t outcome = open_ports(survey, &ranking, record);
    explain_choice(survey, &ranking);
    if (NO_PORT == outcome && mca_btl_ib_was_named()) {
        mca_btl_ib_text_t ports = {0};
        append_ports(&ports, survey);
        mca_btl_ib_say_once_per_host("no usable port:%s.", ports.text);
    } else if (survey->port_count > 0) {
        check_list(survey);
    }
    return OPEN == outcome;
}

static bool has_device(void)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (NULL != devices) {
        ibv_free_device_list(devices);
    }
    return NULL != devices && count > 0;
}

bool mca_btl_ib_start(mca_btl_ib_record_t *record)
{
    mca_btl_ib_text_t complaint = {0};
    if (!mca_btl_ib_params_read(&complaint)) {
        if (mca_btl_ib_was_named() || has_device()) {
            mca_btl_ib_say_once_per_host("ib is left out: %s", complaint.text);
        }
        return false;
    }
    mca_btl_ib_survey_t *survey = mca_btl_ib_survey_take();
    if (NULL == survey) {
        return false;
    }
    bool open = open_fabric(survey, record);
    mca_btl_ib_survey_free(survey);
    if (open && !mca_btl_ib_memory_open()) {
        mca_btl_ib_say_once_per_host("ib is left out: Open MPI gave it no registration cache; do "
                                     "not exclude rcache grdma, nor force mpi_leave_pinned");
        mca_btl_ib_connect_close();
        mca_btl_ib_fabric_close(NULL);
        return false;
    }
    return open;
}
