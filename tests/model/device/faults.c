/* Decides when the faults of IBMODEL_FAULTS fire. README.md has the syntax. */
#include <stdio.h>

#include "model.h"

struct fault {
    enum fault_kind kind;
    const char *host, *device, *ops, *to;
    int rank;
    unsigned port;
    uint64_t after, every, count, at, events, fired, random;
    double rate;
    enum fate fate;
    struct effect effect;
};

#define REQUESTS "send,write,read,atomic"

static const struct {
    const char *name, *ops;
    uint64_t duration;
} kinds[] = {
    [FAULT_UD_DROP] = {"ud-drop", "send", 0},
    [FAULT_UD_DOUBLE] = {"ud-double", "send", 0},
    [FAULT_UD_LATE] = {"ud-late", "send", 20 * MILLISECOND},
    [FAULT_QP_FAIL] = {"qp-fail", REQUESTS, 20 * MILLISECOND},
    [FAULT_PORT_DOWN] = {"port-down", REQUESTS, NEVER},
    [FAULT_WRITE_LATE] = {"write-late", "write", MILLISECOND / 5},
    [FAULT_REFUSE] = {"refuse", "context,pd,mr,cq,channel,srq,qp,ah,cm_channel,cm_id,resize", 0},
    [FAULT_CM_FAIL] = {"cm-fail", "addr,route,connect", 0},
    [FAULT_CM_STALL] = {"cm-stall", "connect", 127000 * MILLISECOND},
    [FAULT_UNHEARD] = {"unheard", REQUESTS, 20 * MILLISECOND},
    [FAULT_WRITE_HELD] = {"write-held", "write", 20 * MILLISECOND},
    [FAULT_SLOW] = {"slow", "qp,mr,resize", MILLISECOND},
    [FAULT_DEVICE_FATAL] = {"device-fatal", REQUESTS, 0},
    [FAULT_LID_CHANGE] = {"lid-change", REQUESTS, 0},
    [FAULT_PKEY_CHANGE] = {"pkey-change", REQUESTS, 0},
    [FAULT_BOND_FAILOVER] = {"bond-failover", REQUESTS, 0},
};

static struct fault faults[MAX_FAULTS];
static unsigned fault_count;

/* These are all triggered as port-down is. */
static bool befalls_ports(enum fault_kind kind)
{
    return FAULT_PORT_DOWN == kind || kind >= FAULT_DEVICE_FATAL;
}

/* The position of `word`, which ends at a comma or the end, in a list with commas; or -1. */
static int list_position(const char *list, const char *word)
{
    size_t length = strcspn(word, ",");
    for (int position = 0; NULL != list; position++) {
        if (length == strcspn(list, ",") && 0 == strncmp(list, word, length)) {
            return position;
        }
        list = strchr(list, ',');
        list += NULL != list;
    }
    return -1;
}

static int choose(const char *name, const char *word, const char *choices)
{
    int position = list_position(choices, word);
    if (position < 0) {
        give_up("%s is '%s', not one of %s", name, word, choices);
    }
    return position;
}

static double real_number(const char *name, const char *value, double max)
{
    char *end;
    double number = strtod(value, &end);
    if (end == value || '\0' != *end || !(number >= 0 && number <= max)) {
        give_up("%s is '%s', not a number from 0 to %g", name, value, max);
    }
    return number;
}

static void set(struct fault *fault, const char *name, const char *value)
{
    if (0 == strcmp(name, "after")) {
        fault->after = setting_number(name, value, UINT64_MAX);
    } else if (0 == strcmp(name, "every")) {
        fault->every = setting_number(name, value, UINT64_MAX);
    } else if (0 == strcmp(name, "count")) {
        fault->count = setting_number(name, value, UINT32_MAX);
    } else if (0 == strcmp(name, "rate")) {
        fault->rate = real_number(name, value, 1);
    } else if (0 == strcmp(name, "at") && befalls_ports(fault->kind)) {
        fault->at = (uint64_t) (real_number(name, value, 1e9) * MILLISECOND);
    } else if (0 == strcmp(name, "for")) {
        fault->effect.duration = (uint64_t) (real_number(name, value, 1e9) * MILLISECOND);
    } else if (0 == strcmp(name, "per_mib") && FAULT_SLOW == fault->kind) {
        fault->effect.per_mib = (uint64_t) (real_number(name, value, 1e3) * MILLISECOND);
    } else if (0 == strcmp(name, "status")) {
        fault->effect.status = MAX(1, setting_number(name, value, IBV_WC_GENERAL_ERR));
    } else if (0 == strcmp(name, "delivered")) {
        fault->fate = choose(name, value, "no,yes,late,random");
    } else if (0 == strcmp(name, "to") && fault->kind >= FAULT_PKEY_CHANGE) {
        fault->to = value;
    } else if (0 == strcmp(name, "host")) {
        fault->host = value;
    } else if (0 == strcmp(name, "rank")) {
        fault->rank = (int) setting_number(name, value, INT_MAX);
    } else if (0 == strcmp(name, "device")) {
        fault->device = value;
    } else if (0 == strcmp(name, "port")) {
        fault->port = setting_number(name, value, MAX_PORTS);
    } else if (0 == strcmp(name, "op")) {
        for (const char *op = value; NULL != op; op = strchr(op, ','), op += NULL != op) {
            choose(name, op, kinds[fault->kind].ops);
        }
        fault->ops = value;
    } else {
        give_up("%s has no setting '%s': see tests/model/README.md", kinds[fault->kind].name, name);
    }
}

static void parse_fault(const char *name, char *settings)
{
    size_t kind = 0;
    while (0 != strcmp(name, kinds[kind].name)) {
        if (COUNT(kinds) == ++kind) {
            give_up("'%s' is not a fault: see tests/model/README.md", name);
        }
    }
    if (MAX_FAULTS == fault_count) {
        give_up("IBMODEL_FAULTS has more than %d faults", MAX_FAULTS);
    }
    struct fault *fault = &faults[fault_count++];
    uint64_t identity[] = {model.seed, model.rank, model.host_number, fault_count};
    *fault = (struct fault){.kind = kind,
                            .rank = -1,
                            .rate = -1,
                            .at = NEVER,
                            .count = befalls_ports(kind) ? 1 : NEVER,
                            .random = hash_bytes(1, identity, sizeof(identity)),
                            .fate = FAULT_CM_STALL == kind ? FATE_LOST : FATE_RANDOM,
                            .effect = {kinds[kind].duration, 0, IBV_WC_RETRY_EXC_ERR, FATE_LOST}};
    for (char *word, *value; NULL != (word = strtok_r(settings, " \t\n", &settings));) {
        if (!setting_split(word, &value)) {
            give_up("'%s' in a fault is not NAME=VALUE", word);
        }
        set(fault, word, value);
    }
    if ((fault->rank >= 0 && fault->rank != model.rank)
        || (NULL != fault->host && 0 != strcmp(fault->host, model.host))) {
        fault->count = 0;
    }
}

void faults_load(void)
{
    static char *text; /* the faults point into it */
    const char *variable = getenv("IBMODEL_FAULTS");
    text = NULL == variable ? NULL : strdup(variable);
    for (char *rest = text, *settings; NULL != (settings = strsep(&rest, ";"));) {
        const char *name = strtok_r(settings, " \t\n", &settings);
        if (NULL != name) {
            parse_fault(name, settings);
        }
    }
    model.faulty = 0 != fault_count;
}

static bool is_at(const struct fault *fault, const struct adapter *adapter, unsigned port)
{
    return (NULL == fault->device || (NULL != adapter && 0 == strcmp(fault->device, adapter->name)))
           && (0 == fault->port || port == fault->port);
}

static bool triggers(struct fault *fault)
{
    if (++fault->events < fault->after) {
        return false;
    }
    if (0 != fault->every) {
        return 0 == (fault->events - fault->after) % fault->every;
    }
    if (fault->rate >= 0) {
        return (double) (random_next(&fault->random) >> 11) < fault->rate * 0x1p53;
    }
    return 0 == fault->after || fault->events == fault->after;
}

static void strike_ports(const struct fault *fault)
{
    for (unsigned i = 0; i < model.device_count; i++) {
        struct adapter *adapter = model.devices[i].adapter;
        for (struct port *port = adapter->ports; port < adapter->ports + adapter->port_count;
             port++) {
            uint32_t *fired = &port->fired[fault - faults];
            if (is_at(fault, adapter, port->number) && *fired < fault->count && port_is_up(port)) {
                ++*fired;
                model.counts.faults++;
                trace("fault %s device=%s port=%u", kinds[fault->kind].name, adapter->name,
                      port->number);
                if (FAULT_PORT_DOWN == fault->kind) {
                    port_take_down(port, fault->effect.duration);
                } else {
                    port_change(adapter, port, fault->kind - FAULT_DEVICE_FATAL, fault->to);
                }
            }
        }
    }
}

const struct effect *fault_fires(enum fault_kind kind, const char *op,
                                 const struct adapter *adapter, unsigned port)
{
    const struct effect *effect = NULL;
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        enum fault_kind counted = befalls_ports(fault->kind) ? FAULT_PORT_DOWN : fault->kind;
        if (kind != counted || fault->fired >= fault->count || NEVER != fault->at
            || (NULL != fault->ops && list_position(fault->ops, op) < 0)) {
            continue;
        }
        if (FAULT_PORT_DOWN == kind) {
            if (triggers(fault)) {
                strike_ports(fault);
            }
        } else if (is_at(fault, adapter, port) && triggers(fault)) {
            fault->fired++;
            model.counts.faults++;
            fault->effect.fate
                = FATE_RANDOM == fault->fate ? random_next(&fault->random) % 3 : fault->fate;
            trace("fault %s op=%s event=%llu", kinds[kind].name, op,
                  (unsigned long long) fault->events);
            effect = &fault->effect;
        }
    }
    return effect;
}

uint64_t fault_delay(const char *op, const struct ibv_context *context, size_t bytes)
{
    const struct effect *slow = fault_fires(FAULT_SLOW, op, adapter_of(context), 0);
    return NULL == slow ? 0 : slow->duration + (slow->per_mib * (bytes >> 10) >> 10);
}

/* Other threads go on meanwhile, as they do during a system call. */
void take_time(const char *op, const struct ibv_context *context, size_t bytes)
{
    if (model.faulty) {
        model_lock();
        uint64_t delay = fault_delay(op, context, bytes);
        model_unlock(NULL);
        sleep_for(delay);
    }
}

uint64_t faults_run_timers(void)
{
    uint64_t next = NEVER;
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (NEVER == fault->at || 0 != fault->fired) {
            continue;
        }
        if (now() >= model.opened_at + fault->at) {
            fault->fired++;
            strike_ports(fault);
        } else {
            next = MIN(next, model.opened_at + fault->at);
        }
    }
    return next;
}
