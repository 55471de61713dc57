/* Turns a profile's text into this process's devices. README.md has the syntax. */
#include <arpa/inet.h>
#include <endian.h>
#include <stddef.h>
#include <stdio.h>

#include "model.h"

#define SPACE " \t\n"

struct named_text {
    const char *name, *text;
};

static const char defaults[]
    = "vendor=0x02c9 part=4119 max_qp=16384 max_qp_wr=32768 max_sge=6 max_sge_rd=1 "
      "max_cqe=4194303 max_mr=32768 max_srq_wr=32767 max_rd_atom=16 max_msg_sz=0x40000000 "
      "inline=256 srq=1 resize_cq=1 atomics=1 immediate=1 rc=1 ud=1 last_wqe=1 rnr=1 "
      "post_in_error=1 solicited=1 tells_msg_sz=1 ipoib_pkey=0xffff state=active speed=100 "
      "mtu=4096 fabric=a prefix=0xfe80000000000000 "
      "pkeys=0xffff sls=0xffff netdev=ibm%p";

#define ROCE_GIDS "mtu=1024 gids=fe80::%p:%h@v1,fe80::%p:%h,198.18.%p.%h@v1,198.18.%p.%h"
#define COMPUTE   "connectx speed=400;"
#define STORAGE   "connectx speed=200 fabric=storage;"

static const struct named_text families[] = {
    {"connectx", "kind=ib name=mlx5_%d in_order=1 mlx5_queues=1 pkeys=0xffff,0,0x8012,0"},
    {"roce", "kind=roce name=roce%d vendor=0x14e4 part=0x1750 inline=96 resize_cq=0 mtu=1024 "
             "gids=fe80::%p:%h@v1,fe80::%p:%h,-*%h,198.18.%p.%h@v1,-,198.18.%p.%h,-"},
    {"iwarp", "kind=iwarp name=iw%d vendor=0x1425 part=0x6407 inline=64 resize_cq=0 atomics=0 "
              "immediate=0 ud=0 last_wqe=0 rnr=0 post_in_error=0 keep_completions=1 "
              "max_msg_sz=0xffffffff speed=25 mtu=1024 gids=198.18.%p.%h"},
    {"minimal", "kind=ib name=min%d vendor=0x1175 part=1 inline=0 srq=0 resize_cq=0 atomics=0 "
                "immediate=0 last_wqe=0 rnr=0 post_in_error=0 keep_completions=1 max_sge=1 "
                "max_cqe=4095 max_qp_wr=1024 max_rd_atom=4 max_msg_sz=0x100000 speed=40 mtu=2048"},
    {"broadcom", "kind=roce name=bnxt_re%d vendor=0x14e4 part=0x1750 inline=96 fragile_resize=1 "
                 "atomics=0 post_in_error=0 max_rd_atom=126 " ROCE_GIDS},
    {"e810", "kind=roce name=irdma%d vendor=0x8086 part=0x1592 inline=101 srq=0 atomics=0 "
             "last_wqe=0 max_cqe=1048574 max_rd_atom=127 max_msg_sz=0x7fffffff "
             "mtu=1024 gids=fe80::%p:%h,198.18.%p.%h"},
    {"chelsio", "kind=iwarp name=cxgb4_%d vendor=0x1425 part=0x6407 inline=280 resize_cq=0 "
                "atomics=0 immediate=0 ud=0 last_wqe=0 rnr=0 post_in_error=0 keep_completions=1 "
                "max_sge=4 max_rd_atom=32 max_msg_sz=0xffffffff needs_ipv4=1 mtu=1024 "
                "gids=198.18.%p.%h"},
    {"omnipath", "kind=ib name=hfi1_%d vendor=0x1175 part=0x24f0 inline=0 inline_clamped=1 "
                 "keep_completions=1 max_qp=32768 max_qp_wr=16383 max_cqe=3145727 "
                 "max_srq_wr=131071 max_msg_sz=0x80000000 pkeys=0x8001,0x7fff"},
    {"mana", "kind=roce name=mana_%d vendor=0 part=0 inline=0 inline_ignored=1 srq=0 resize_cq=0 "
             "atomics=0 ud=0 last_wqe=0 post_in_error=0 solicited=0 tells_msg_sz=0 max_qp_wr=1024 "
             "max_cqe=1024 mtu=1024 gids=fe80::%p:%h,198.18.%p.%h"},
};

static const struct named_text hosts[] = {
    {"multi", "connectx port port fabric=b prefix=0xfec0000000000001;"
              "connectx port fabric=b prefix=0xfec0000000000001 port state=down"},
    {"dense", COMPUTE STORAGE "roce speed=25 fabric=management;" COMPUTE COMPUTE COMPUTE COMPUTE
                  STORAGE COMPUTE COMPUTE COMPUTE},
    {"mixed", "connectx | minimal"},
    {"none", ""},
};

// clang-format off
#define FIELD(name, max) {#name, offsetof(struct adapter, name), max}
static const struct {
    const char *name;
    size_t offset;
    uint32_t max;
} numbers[] = {
    FIELD(vendor, UINT32_MAX), FIELD(part, UINT32_MAX), FIELD(max_qp, MAX_QPS),
    FIELD(max_qp_wr, 1 << 20), FIELD(max_sge, MAX_SGE), FIELD(max_sge_rd, MAX_SGE),
    FIELD(max_cqe, 1 << 22), FIELD(max_mr, MAX_REGIONS), FIELD(max_srq_wr, 1 << 20),
    FIELD(max_rd_atom, 255), FIELD(max_msg_sz, UINT32_MAX), FIELD(srq, 1), FIELD(resize_cq, 1),
    FIELD(atomics, 1), FIELD(immediate, 1), FIELD(rc, 1), FIELD(ud, 1), FIELD(last_wqe, 1),
    FIELD(rnr, 1), FIELD(in_order, 1), FIELD(post_in_error, 1), FIELD(keep_completions, 1),
    FIELD(mlx5_queues, 1), FIELD(inline_clamped, 1), FIELD(inline_ignored, 1),
    FIELD(fragile_resize, 1), FIELD(relaxed_only, 1), FIELD(solicited, 1), FIELD(tells_msg_sz, 1),
    FIELD(needs_ipv4, 1),
    {"inline", offsetof(struct adapter, max_inline), 4096},
};
// clang-format on

bool setting_split(char *word, char **value)
{
    *value = word;
    strsep(value, "=");
    return NULL != *value;
}

uint64_t setting_number(const char *name, const char *value, uint64_t max)
{
    char *end;
    uint64_t number = strtoull(value, &end, 0);
    if (end == value || '\0' != *end || '-' == *value || number > max) {
        give_up("%s is '%s', not a number from 0 to %llu", name, value, (unsigned long long) max);
    }
    return number;
}

static int choice(const char *name, const char *value, const char *choices)
{
    int index = 0;
    for (const char *at = choices; '\0' != *at; at += strspn(at, " "), index++) {
        size_t length = strcspn(at, " ");
        if (length == strlen(value) && 0 == strncmp(at, value, length)) {
            return index;
        }
        at += length;
    }
    give_up("%s is '%s', not one of: %s", name, value, choices);
}

static const char *look_up(const struct named_text *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (0 == strcmp(table[i].name, name)) {
            return table[i].text;
        }
    }
    return NULL;
}

static void copy_name(char *to, const char *value, size_t max)
{
    if (strlen(value) > max) {
        give_up("the name '%s' is longer than %zu characters", value, max);
    }
    memcpy(to, value, strlen(value) + 1);
}

static enum ibv_mtu parse_mtu(const char *value)
{
    return IBV_MTU_256 + choice("mtu", value, "256 512 1024 2048 4096");
}

static struct address parse_address(char *text)
{
    struct address address = {.valid = true};
    char *bits = strsep(&text, "@");
    const char *ip = strsep(&bits, "/");
    if (1 == inet_pton(AF_INET, ip, &address.gid.raw[12])) {
        address.gid.raw[10] = address.gid.raw[11] = 0xff;
        address.prefix_bits = 96 + (NULL == bits ? 24 : setting_number("a prefix", bits, 32));
    } else if (1 == inet_pton(AF_INET6, ip, address.gid.raw)) {
        address.prefix_bits = NULL == bits ? 64 : setting_number("a prefix", bits, 128);
    } else {
        give_up("'%s' in gids is not an IP address", ip);
    }
    for (const char *tag; NULL != (tag = strsep(&text, "@"));) {
        if (0 == strncmp(tag, "vlan", 4)) {
            address.vlan = setting_number("a VLAN", tag + 4, 4094);
        } else if (0 == strncmp(tag, "mtu", 3)) {
            address.mtu = parse_mtu(tag + 3);
        } else if (0 == strcmp(tag, "foreign")) {
            address.foreign = true;
        } else {
            address.v1 = 0 == choice("a GID's tag", tag, "v1 v2 vlanN mtuN foreign");
        }
    }
    return address;
}

static void parse_gids(struct port *port, char *list)
{
    memset(port->gids, 0, sizeof(port->gids));
    port->gid_count = 0;
    for (char *entry; NULL != (entry = strsep(&list, ","));) {
        port->gid_count += 0 == strncmp(entry, "-*", 2) ? setting_number("-*", entry + 2, 255) : 1;
        if (port->gid_count > MAX_GIDS) {
            give_up("gids has more than %d entries", MAX_GIDS);
        }
        if ('-' != *entry) {
            port->gids[port->gid_count - 1] = parse_address(entry);
        }
    }
}

void parse_pkeys(struct port *port, char *list)
{
    port->pkey_count = 0;
    for (const char *entry; NULL != (entry = strsep(&list, ","));) {
        if (MAX_PKEYS == port->pkey_count) {
            give_up("pkeys has more than %d entries", MAX_PKEYS);
        }
        port->pkeys[port->pkey_count++] = setting_number("a pkey", entry, 0xffff);
    }
}

static bool set_port(struct port *port, const char *name, char *value)
{
    static const enum ibv_port_state states[] = {IBV_PORT_ACTIVE, IBV_PORT_INIT, IBV_PORT_DOWN};
    if (0 == strcmp(name, "state")) {
        port->state = states[choice(name, value, "active init down")];
    } else if (0 == strcmp(name, "speed")) {
        choice(name, value, "10 25 40 50 56 100 200 400 800");
        port->speed = setting_number(name, value, 800);
    } else if (0 == strcmp(name, "bond")) {
        port->bond = BOND_LACP + choice(name, value, "lacp backup");
    } else if (0 == strcmp(name, "mtu")) {
        port->mtu = parse_mtu(value);
    } else if (0 == strcmp(name, "fabric")) {
        copy_name(port->fabric, value, NAME_SIZE - 1);
    } else if (0 == strcmp(name, "netdev")) {
        copy_name(port->netdev, value, 10); /* leaves room for a VLAN's suffix */
    } else if (0 == strcmp(name, "prefix")) {
        port->prefix = setting_number(name, value, UINT64_MAX);
    } else if (0 == strcmp(name, "sls")) {
        port->sls = setting_number(name, value, 0xffff);
    } else if (0 == strcmp(name, "grh")) {
        port->grh = setting_number(name, value, 1);
    } else if (0 == strcmp(name, "extended_lid")) {
        port->extended_lid = setting_number(name, value, 1);
    } else if (0 == strcmp(name, "ipoib")) {
        port->ipoib = parse_address(value);
    } else if (0 == strcmp(name, "ipoib_pkey")) {
        port->ipoib_pkey = setting_number(name, value, 0xffff) | 0x8000;
    } else if (0 == strcmp(name, "pkeys")) {
        parse_pkeys(port, value);
    } else if (0 == strcmp(name, "gids")) {
        parse_gids(port, value);
    } else {
        return false;
    }
    return true;
}

static void set_adapter(struct adapter *adapter, const char *name, const char *value)
{
    for (size_t i = 0; i < COUNT(numbers); i++) {
        if (0 == strcmp(name, numbers[i].name)) {
            *(uint32_t *) ((char *) adapter + numbers[i].offset)
                = setting_number(name, value, numbers[i].max);
            return;
        }
    }
    if (0 == strcmp(name, "name")) {
        copy_name(adapter->name, value, NAME_SIZE - 1);
    } else if (0 == strcmp(name, "kind")) {
        adapter->kind = choice(name, value, "ib roce iwarp");
    } else {
        give_up("a profile has no setting '%s': see tests/model/README.md", name);
    }
}

static char *substitute(const char *text, unsigned port_index)
{
    char *result = allocate(2 * strlen(text) + 1);
    for (char *to = result; '\0' != *text; text++) {
        if ('%' == text[0] && '\0' != text[1] && NULL != strchr("hdp", text[1])) {
            text++;
            unsigned value = 'd' == *text ? model.device_count : port_index;
            to += sprintf(to, "%u", 'h' == *text ? (unsigned) model.host_number : value);
        } else {
            *to++ = *text;
        }
    }
    return result;
}

/* Applies the settings of `text` that concern one port, and returns how many ports it names. */
static unsigned apply(struct adapter *adapter, struct port *port, const char *text)
{
    char *words = substitute(text, port->index_in_host), *rest = words, *value;
    unsigned section = 0;
    for (char *word; NULL != (word = strtok_r(rest, SPACE, &rest));) {
        if (0 == strcmp(word, "port")) {
            section++;
        } else if (!setting_split(word, &value)) {
            give_up("'%s' in a profile is not NAME=VALUE", word);
        } else if ((0 == section || section == port->number) && !set_port(port, word, value)) {
            set_adapter(adapter, word, value);
        }
    }
    free(words);
    return section;
}

static void assign_lid(const struct adapter *adapter, struct port *port)
{
    if (port->index_in_host >= MAX_HOST_PORTS) {
        give_up("a host has %d ports at most", MAX_HOST_PORTS);
    }
    port->lid = model.host_number * MAX_HOST_PORTS + port->index_in_host + 1;
    port->lid += port->extended_lid << 16;
    uint64_t ids[] = {adapter->guid + port->number, UINT64_C(0x00066a) << 40 | port->lid};
    port->gid_count = port->extended_lid ? 2 : 1;
    for (unsigned i = 0; i < port->gid_count; i++) {
        port->gids[i] = (struct address){.gid.global = {htobe64(port->prefix), htobe64(ids[i])},
                                         .valid = true};
    }
}

static void parse_device(struct adapter *adapter, char *text, unsigned first_port)
{
    const char *name = strtok_r(text, SPACE, &text);
    const char *family = look_up(families, COUNT(families), name);
    if (NULL == family) {
        give_up("'%s' is not a profile: see tests/model/README.md", name);
    }
    adapter->guid = 0x0002c90300000000 | model.host_number << 16 | model.device_count << 8;
    adapter->port_count = 1;
    for (unsigned i = 0; i < adapter->port_count; i++) {
        struct port *port = &adapter->ports[i];
        port->number = i + 1;
        port->index_in_host = first_port + i;
        apply(adapter, port, defaults);
        apply(adapter, port, family);
        unsigned ports = apply(adapter, port, text);
        if (ports > MAX_PORTS) {
            give_up("a device has %d ports at most", MAX_PORTS);
        }
        adapter->port_count = MAX(1, ports);
        port->kind = adapter->kind;
        if (KIND_IB == port->kind) {
            assign_lid(adapter, port);
        }
    }
}

/* The processes of a host that give the same description share one adapter. */
static struct adapter *share_adapter(const struct adapter *adapter)
{
    shared_lock(&fabric->lock);
    struct adapter *found = fabric->adapters, *end = found + fabric->adapter_count;
    while (found < end && found->profile_hash != adapter->profile_hash) {
        found++;
    }
    if (found == end) {
        if (MAX_ADAPTERS == fabric->adapter_count) {
            give_up("a fabric has %d adapters at most", MAX_ADAPTERS);
        }
        memcpy(found, adapter, sizeof(*found));
        shared_lock_init(&found->atomic_lock);
        fabric->adapter_count++;
    }
    shared_unlock(&fabric->lock);
    return found;
}

static unsigned add_device(char *text, unsigned first_port)
{
    if (MAX_DEVICES == model.device_count) {
        give_up("a host has %d devices at most", MAX_DEVICES);
    }
    struct adapter adapter;
    memset(&adapter, 0, sizeof(adapter));
    copy_name(adapter.host, model.host, NAME_SIZE - 1);
    parse_device(&adapter, text, first_port);
    adapter.profile_hash = hash_bytes(1, &adapter, sizeof(adapter));

    struct device *device = &model.devices[model.device_count];
    device->index = model.device_count++;
    device->adapter = share_adapter(&adapter);
    bool iwarp = KIND_IWARP == adapter.kind;
    device->ibv.node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    device->ibv.transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    memcpy(device->ibv.name, adapter.name, NAME_SIZE);
    (void) snprintf(device->ibv.dev_name, IBV_SYSFS_NAME_MAX, "uverbs%u", device->index);
    (void) snprintf(device->ibv.ibdev_path, IBV_SYSFS_PATH_MAX, "%s/class/infiniband/%s",
                    model.directory, adapter.name);
    for (unsigned i = 0; i < adapter.port_count; i++) {
        port_write_sysfs(device, &adapter.ports[i]);
    }
    return adapter.port_count;
}

static const char *profile_text(void)
{
    char of_rank[64], of_host[64];
    (void) snprintf(of_rank, sizeof(of_rank), "IBMODEL_PROFILE_RANK%d", model.rank);
    (void) snprintf(of_host, sizeof(of_host), "IBMODEL_PROFILE_%s", model.host);
    const char *variables[] = {of_rank, of_host, "IBMODEL_PROFILE"};
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *text = getenv(variables[i]);
        if (NULL != text && '\0' != *text) {
            const char *named = look_up(hosts, COUNT(hosts), text);
            return NULL == named ? text : named;
        }
    }
    return "connectx";
}

void profile_load(void)
{
    const char *text = profile_text();
    char *copy = memcpy(allocate(strlen(text) + 1), text, strlen(text)), *rest = copy;
    int alternatives = 1;
    for (const char *at = text; '\0' != *at; at++) {
        alternatives += '|' == *at;
    }
    char *devices = strsep(&rest, "|");
    for (int i = (model.host_number + alternatives - 1) % alternatives; i > 0; i--) {
        devices = strsep(&rest, "|");
    }
    unsigned ports = 0;
    for (char *device; NULL != (device = strsep(&devices, ";"));) {
        if ('\0' != device[strspn(device, SPACE)]) {
            ports += add_device(device, ports);
        }
    }
    free(copy);
}
