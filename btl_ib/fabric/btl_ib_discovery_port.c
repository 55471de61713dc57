/* What discovery notes about a port: why it is passed over, and whether a list names it. */
#include "btl_ib/fabric/btl_ib_discovery.h"

#include <stdarg.h>
#include <stdio.h>

void mca_btl_ib_pass_over(mca_btl_ib_discovered_port_t *port, const char *format, ...)
{
    if ('\0' != port->passed_over[0]) {
        return; /* the first reason is the one to mend first */
    }
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(port->passed_over, sizeof(port->passed_over), format, arguments);
    va_end(arguments);
}

bool mca_btl_ib_discovery_list_port(mca_btl_ib_discovery_t *discovery,
                                    const mca_btl_ib_discovered_port_t *port)
{
    const mca_btl_ib_patterns_t *list = mca_btl_ib_list_in_force();
    const char *device = ibv_get_device_name(port->verbs_device);
    uint32_t matched = 0;
    for (int i = 0; i < list->count; ++i) {
        matched
            |= (uint32_t) mca_btl_ib_pattern_names_port(&list->patterns[i], device, port->number)
               << i;
    }
    discovery->patterns_matched |= matched;
    mca_btl_ib_append(&discovery->choices, " %s", port->name);
    return 0 != matched;
}
