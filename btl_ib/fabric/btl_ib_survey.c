#include "btl_ib/fabric/btl_ib_survey.h"

#include "btl_ib/fabric/btl_ib_pinning.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void mca_btl_ib_pass_over(mca_btl_ib_surveyed_port_t *port, const char *format, ...)
{
    if ('\0' != port->passed_over[0]) {
        return; /* the first reason is the one to mend first */
    }
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(port->passed_over, sizeof(port->passed_over), format, arguments);
    va_end(arguments);
}

bool mca_btl_ib_survey_list_port(mca_btl_ib_survey_t *survey,
                                 const mca_btl_ib_surveyed_port_t *port)
{
    const mca_btl_ib_patterns_t *list = mca_btl_ib_list_in_force();
    const char *device = ibv_get_device_name(port->verbs_device);
    uint32_t matched = 0;
    for (int i = 0; i < list->count; ++i) {
        matched
            |= (uint32_t) mca_btl_ib_pattern_names_port(&list->patterns[i], device, port->number)
               << i;
    }
    survey->patterns_matched |= matched;
    mca_btl_ib_append(&survey->choices, " %s", port->name);
    return 0 != matched;
}

/* Both fields are one-bit codes, as in ibv_devinfo. */
static uint32_t link_speed(const struct ibv_port_attr *attr)
{
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t per_lane[] = {2000, 4000, 8000, 10000, 14000, 25000, 50000, 100000};
    unsigned width = __builtin_ffs(attr->active_width);
    unsigned speed = __builtin_ffs(attr->active_speed);
    return (0 < width && width <= 5 ? lanes[width - 1] : 1) * per_lane[0 < speed ? speed - 1 : 0];
}

static int fabric_of(const mca_btl_ib_surveyed_port_t *port)
{
    if (IBV_TRANSPORT_IWARP == port->verbs_device->transport_type) {
        return BTL_IB_IWARP;
    }
    return IBV_LINK_LAYER_ETHERNET == port->attr.link_layer ? BTL_IB_ROCE : BTL_IB_INFINIBAND;
}

static int method_for(int fabric)
{
    if (BTL_IB_AUTO != mca_btl_ib_settings.connect) {
        return mca_btl_ib_settings.connect;
    }
    return BTL_IB_INFINIBAND == fabric || !BTL_IB_HAVE_RDMACM ? BTL_IB_METHOD_UD
                                                              : BTL_IB_METHOD_RDMACM;
}

static void survey_port(mca_btl_ib_survey_t *survey, mca_btl_ib_surveyed_port_t *port)
{
    int error = ibv_query_port(port->context, port->number, &port->attr);
    if (0 != error) {
        mca_btl_ib_pass_over(port, "ibv_query_port failed: %s", strerror(error));
        (void) mca_btl_ib_survey_list_port(survey, port);
        return;
    }
    port->fabric = fabric_of(port);
    port->method = method_for(port->fabric);
    port->speed = link_speed(&port->attr);
    if (IBV_PORT_ACTIVE != port->attr.state) {
        mca_btl_ib_pass_over(port, "its state is %s; %s", ibv_port_state_str(port->attr.state),
                             IBV_PORT_DOWN == port->attr.state
                                 ? "check the cable and that the link is up"
                                 : "check that a subnet manager is running");
    }
    if (BTL_IB_METHOD_RDMACM == port->method && !BTL_IB_HAVE_RDMACM) {
        mca_btl_ib_pass_over(port, "btl_ib_connect is rdmacm, and this build lacks librdmacm");
    }
    if (BTL_IB_IWARP == port->fabric && BTL_IB_METHOD_UD == port->method) {
        mca_btl_ib_pass_over(port, "iWARP connects only by rdma_cm, and %s",
                             BTL_IB_HAVE_RDMACM ? "btl_ib_connect is ud"
                                                : "this build lacks librdmacm");
    }
    if (port->limits.max_qp_rd_atom < 1 || port->limits.max_qp_init_rd_atom < 1) {
        mca_btl_ib_pass_over(port, "the device cannot do RDMA reads");
    }
    /* Also for a port passed over, since naming it in a list is no mistake. */
    mca_btl_ib_survey_addresses(survey, port);
}

/* Returns the number of ports, or 0 after passing over the whole device. */
static int open_device(mca_btl_ib_survey_t *survey, mca_btl_ib_surveyed_port_t *port)
{
    enum ibv_transport_type transport = port->verbs_device->transport_type;
    if (IBV_TRANSPORT_IB != transport && IBV_TRANSPORT_IWARP != transport) {
        mca_btl_ib_pass_over(port, "the device has no reliable connections");
        return 0;
    }
    port->context = survey->contexts[port->adapter] = ibv_open_device(port->verbs_device);
    if (NULL == port->context) {
        bool denied = EACCES == errno || EPERM == errno || ENOENT == errno;
        mca_btl_ib_pass_over(port, "ibv_open_device failed: %s%s%s", strerror(errno),
                             denied ? "; check access to /dev/infiniband/" : "",
                             denied ? port->verbs_device->dev_name : "");
        return 0;
    }
    int error = ibv_query_device(port->context, &port->limits);
    if (0 != error) {
        mca_btl_ib_pass_over(port, "ibv_query_device failed: %s", strerror(error));
        return 0;
    }
    return port->limits.phys_port_cnt;
}

static void survey_device(mca_btl_ib_survey_t *survey, int adapter)
{
    mca_btl_ib_surveyed_port_t common
        = {.verbs_device = survey->devices[adapter], .adapter = adapter};
    const char *name = ibv_get_device_name(common.verbs_device);
    int count = open_device(survey, &common);
    if (0 == count) {
        mca_btl_ib_pass_over(&common, "the device has no ports");
        (void) snprintf(common.name, sizeof(common.name), "%s", name);
        survey->ports[survey->port_count++] = common;
        (void) mca_btl_ib_survey_list_port(survey, &common);
    }
    for (int i = 1; i <= count && survey->port_count < BTL_IB_MAX_SURVEYED_PORTS; ++i) {
        mca_btl_ib_surveyed_port_t *port = &survey->ports[survey->port_count++];
        *port = common;
        port->number = i;
        (void) snprintf(port->name, sizeof(port->name), "%s:%d", name, i);
        survey_port(survey, port);
    }
}

mca_btl_ib_survey_t *mca_btl_ib_survey_take(void)
{
    mca_btl_ib_survey_t *survey = calloc(1, sizeof(*survey));
    if (NULL == survey) {
        return NULL;
    }
    int count = 0;
    survey->devices = ibv_get_device_list(&count);
    if (NULL == survey->devices || 0 == count) {
        return survey;
    }
    mca_btl_ib_pinning_open(); /* on some adapters, fork cannot be made safe once one is open */
    if (0 != getifaddrs(&survey->interfaces)) {
        survey->interfaces = NULL;
    }
    for (int i = 0; i < count && survey->port_count < BTL_IB_MAX_SURVEYED_PORTS; ++i) {
        survey_device(survey, i);
    }
    mca_btl_ib_survey_routes(survey);
    return survey;
}

void mca_btl_ib_survey_rank(mca_btl_ib_survey_t *survey, unsigned local_rank,
                            mca_btl_ib_ranking_t *ranking)
{
    mca_btl_ib_contender_t contenders[BTL_IB_MAX_SURVEYED_PORTS];
    int usable[BTL_IB_MAX_SURVEYED_PORTS];
    int count = 0;
    for (int i = 0; i < survey->port_count; ++i) {
        if ('\0' == survey->ports[i].passed_over[0]) {
            usable[count++] = i;
        }
    }
    *ranking = (mca_btl_ib_ranking_t){0};
    if (0 == count) {
        return;
    }
    for (int i = 0; i < count; ++i) {
        mca_btl_ib_surveyed_port_t *port = &survey->ports[usable[i]];
        /* The topology costs time to load, and one port leaves no choice. */
        port->distance = count > 1 ? mca_btl_ib_distance(port->verbs_device) : BTL_IB_NEAR;
        contenders[i]
            = (mca_btl_ib_contender_t){port->addresses[0].wire, port->adapter, port->distance};
    }
    mca_btl_ib_rank_ports(contenders, count, mca_btl_ib_settings.max_rails, local_rank, ranking);
    for (int i = 0; i < ranking->count; ++i) {
        ranking->ports[i] = usable[ranking->ports[i]];
    }
    ranking->anchor = usable[ranking->anchor];
}

void mca_btl_ib_survey_free(mca_btl_ib_survey_t *survey)
{
    for (int i = 0; i < BTL_IB_MAX_SURVEYED_PORTS; ++i) {
        if (NULL != survey->contexts[i]) {
            ibv_close_device(survey->contexts[i]);
        }
    }
    if (NULL != survey->interfaces) {
        freeifaddrs(survey->interfaces);
    }
    if (NULL != survey->devices) {
        ibv_free_device_list(survey->devices);
    }
    free(survey);
}
