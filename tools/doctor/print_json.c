/* The report for programs: one object of tables, a row to a line. */
#include "tools/doctor/report.h"

#include <string.h>

static const char *separator; /* what goes before the next field of a row */

/* The length of the well-formed UTF-8 character here, or 0. */
static int character_length(const unsigned char *at)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = at[0] < 0x80 ? 1 : at[0] < 0xc0 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    uint32_t code = at[0] & 0xff >> length;
    for (int i = 1; i < length; ++i) {
        if (0x80 != (at[i] & 0xc0)) {
            return 0;
        }
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = 0xd800 <= code && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static void print_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const void *) text; '\0' != *at; ++at) {
        int length = character_length(at);
        if (0 == length) {
            printf("\\ufffd");
        } else if (*at < ' ') {
            printf("\\u%04x", *at);
        } else {
            printf("%s%.*s", '"' == *at || '\\' == *at ? "\\" : "", length, at);
            at += length - 1;
        }
    }
    putchar('"');
}

static void print_key(const char *key)
{
    printf("%s\"%s\": ", separator, key);
    separator = ", ";
}

static void text_field(const char *key, const char *text)
{
    print_key(key);
    print_string(text);
}

static void null_field(const char *key)
{
    print_key(key);
    printf("null");
}

static void optional_text(const char *key, const char *text)
{
    if ('\0' != text[0]) {
        text_field(key, text);
    } else {
        null_field(key);
    }
}

static void optional_number(const char *key, long long number, bool known)
{
    if (known) {
        print_key(key);
        printf("%lld", number);
    } else {
        null_field(key);
    }
}

static void truth_field(const char *key, bool truth)
{
    print_key(key);
    printf("%s", truth ? "true" : "false");
}

static void print_components(const host_row_t *host)
{
    print_key("components");
    separator = "{";
    for (int kind = 0; kind < COMPONENT_KINDS; ++kind) {
        print_key(frameworks[kind]);
        separator = "{";
        optional_text("file", host->components[kind].file);
        truth_field("loads", host->components[kind].loads);
        truth_field("chosen", host->components[kind].chosen);
        putchar('}');
    }
    putchar('}');
}

static void print_host(const void *row)
{
    const host_row_t *host = row;
    text_field("host", host->name);
    text_field("open_mpi", host->open_mpi);
    optional_text("component", host->components[BTL].file);
    truth_field("loads", host->components[BTL].loads);
    print_components(host);
    optional_text("pml", host->pml);
    optional_number("memlock_kib", host->memlock_kib, host->memlock_kib >= 0);
    optional_text("registration_cache", host->cache);
}

static void print_setting(const void *row)
{
    const setting_row_t *setting = row;
    text_field("host", setting->host);
    text_field("name", setting->name);
    text_field("value", setting->value);
    text_field("source", setting->source);
}

static void print_addresses(const port_row_t *port)
{
    print_key("partitions");
    putchar('[');
    for (const char *at = port->partitions; '\0' != *at; at += strspn(at, " ")) {
        int length = (int) strcspn(at, " ");
        printf("%s\"%.*s\"", at > port->partitions ? ", " : "", length, at);
        at += length;
    }
    putchar(']');
    print_key("addresses");
    putchar('[');
    for (int i = 0; i < BTL_IB_MAX_PORT_ADDRESSES && '\0' != port->addresses[i][0]; ++i) {
        printf("%s", i > 0 ? ", " : "");
        print_string(port->addresses[i]);
    }
    putchar(']');
}

static void print_port(const void *row)
{
    static const char *const uses[] = {[UNUSED] = "no",
                                       [STANDS_BY] = "standby",
                                       [USED_BY_OTHER_RANKS] = "other_ranks",
                                       [USED] = "yes"};
    const port_row_t *port = row;
    bool known = '\0' != port->state[0];
    text_field("host", port->host);
    text_field("port", port->name);
    text_field("used", uses[port->use]);
    text_field("why", port->why);
    optional_text("state", port->state);
    optional_number("speed_mbits", port->speed, known);
    optional_text("link_layer", port->link_layer);
    optional_text("fabric", port->fabric);
    optional_number("mtu", port->mtu, known);
    optional_number("lid", port->lid, 0 != port->lid);
    optional_text("gid", port->gid);
    print_addresses(port);
    optional_text("distance", port->distance);
    optional_number("numa_node", port->numa_node, known && port->numa_node >= 0);
    optional_text("cpus", port->cpus);
}

static void print_cable(const void *row)
{
    const cable_row_t *cable = row;
    text_field("from", cable->from.host);
    text_field("from_port", cable->from.port);
    text_field("to", cable->to.host);
    optional_text("to_port", cable->to.port);
}

static void print_path(const void *row)
{
    const path_row_t *path = row;
    text_field("from", path->from.host);
    optional_text("from_port", path->from.port);
    text_field("to", path->to.host);
    optional_text("to_port", path->to.port);
    text_field("verdict", verdict_name(path->verdict));
    optional_text("why", path->why);
    optional_number("bandwidth_mbits", path->bandwidth, PATH_DEAD != path->verdict);
    optional_number("round_trip_ns", path->round_trip_ns, PATH_DEAD != path->verdict);
}

static void print_finding(const void *row)
{
    const finding_row_t *finding = row;
    text_field("host", finding->host);
    text_field("severity", severity_name(finding->severity));
    text_field("check", finding->check);
    text_field("problem", finding->problem);
    text_field("cure", finding->cure);
}

static void print_table(const char *name, const table_t *table, void (*print_row)(const void *))
{
    printf(",\n  \"%s\": [", name);
    for (size_t i = 0; i < table->count; ++i) {
        separator = i > 0 ? ",\n    {" : "\n    {";
        print_row((const char *) table->rows + i * table->row_size);
        putchar('}');
    }
    printf("%s]", table->count > 0 ? "\n  " : "");
}

void print_json(void)
{
    severity_t worst = worst_finding();
    printf("{\n  \"version\": \"%s\",\n  \"status\": \"%s\"", BTL_IB_RELEASE,
           NOTE == worst ? "ok" : severity_name(worst));
    print_table("hosts", &report.hosts, print_host);
    print_table("settings", &report.settings, print_setting);
    print_table("ports", &report.ports, print_port);
    print_table("cabling", &report.cabling, print_cable);
    print_table("paths", &report.paths, print_path);
    print_table("findings", &report.findings, print_finding);
    printf("\n}\n");
}
