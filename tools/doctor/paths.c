/* Who tries whom. In each round every host tries one other, and is tried by one. */
#include "btl_ib/base/btl_ib_thread.h"
#include "btl_ib/connect/btl_ib_cabling.h"
#include "tools/doctor/doctor.h"

#include <sys/param.h>

#define CARD_KEY "btl_ib.doctor.card"

/* What a host's leading rank tells the others. */
typedef struct {
    mca_btl_ib_record_t record; /* without addresses if the host cannot use ib */
    probe_target_t target;
    char ports[BTL_IB_MAX_PORTS][NAME_SIZE];
    uint64_t rank;
} card_t;

static void note_untried(const mca_btl_ib_discovery_t *discovery,
                         const mca_btl_ib_ranking_t *ranking)
{
    mca_btl_ib_text_t untried = {0};
    for (int i = 0; i < discovery->port_count; ++i) {
        bool open = false;
        for (int k = 0; k < ranking->count; ++k) {
            open |= i == ranking->ports[k];
        }
        if (!open && '\0' == discovery->ports[i].passed_over[0]) {
            mca_btl_ib_append(&untried, " %s", discovery->ports[i].name);
        }
    }
    if (untried.length > 0) {
        add_finding(NOTE, "paths", "Run again with the others in btl_ib_if_include.",
                    "one run cannot open so many ports; not tried:%s", untried.text);
    }
}

static void close_ports(mca_btl_ib_discovery_t *discovery)
{
    probe_close();
    mca_btl_ib_connect_close();
    mca_btl_ib_fabric_close(discovery);
}

/* One rank stands in for all of its host. */
static bool open_ports(mca_btl_ib_discovery_t *discovery, card_t *card)
{
    mca_btl_ib_settings.max_rails = BTL_IB_MAX_RAILS;
    mca_btl_ib_settings.recovery_timeout = options.timeout;
    mca_btl_ib_ranking_t ranking;
    mca_btl_ib_outcome_t outcome = mca_btl_ib_open_ports(discovery, &ranking, &card->record);
    if (BTL_IB_PORTS_OPEN != outcome) {
        return false;
    }
    mca_btl_ib_cause_t cause;
    if (0 != probe_open(&card->target, &cause)) {
        mca_btl_ib_text_t why = {0};
        mca_btl_ib_append_cause(&why, cause);
        add_finding(ERROR, "ports",
                    "Check the locked-memory limit, and see dmesg for the adapter's driver.",
                    "ib cannot get ready for connections: %s", why.text);
        close_ports(discovery);
        return false;
    }
    note_untried(discovery, &ranking);
    for (int i = 0; i < mca_btl_ib_fabric.port_count; ++i) {
        PUT(card->ports[i], "%s", mca_btl_ib_fabric.ports[i].name);
    }
    return true;
}

static path_row_t *add_path(const card_t *from, const card_t *to)
{
    path_row_t *row = add_rows(&report.paths, 1);
    PUT(row->from.host, "%s", from->record.host);
    PUT(row->to.host, "%s", to->record.host);
    return row;
}

static void add_missing_path(const card_t *from, const card_t *to, const char *why)
{
    path_row_t *row = add_path(from, to);
    row->verdict = PATH_DEAD;
    PUT(row->why, "%s", why);
}

static void name_end(path_end_t *end, const card_t *card, int address)
{
    PUT(end->port, "%s", card->ports[card->record.addresses[address].port]);
    end->speed = card->record.addresses[address].speed;
}

/* Two hosts, and the paths between them. */
typedef struct {
    const card_t *ours, *theirs;
    mca_btl_ib_peer_t *peer;
    const mca_btl_ib_pairing_t *pairing;
} couple_t;

/* A bit for our port, and one for theirs. */
static uint32_t ports_of(const couple_t *couple, int path)
{
    mca_btl_ib_path_t ends = couple->pairing->paths[path];
    return 1U << couple->ours->record.addresses[ends.local].port
           | 1U << (BTL_IB_MAX_PORTS + couple->theirs->record.addresses[ends.remote].port);
}

static bool answers(const couple_t *couple, int path)
{
    mca_btl_ib_enter();
    bool is_proven = mca_btl_ib_is_proven(couple->peer->host, path);
    mca_btl_ib_leave();
    return is_proven;
}

static path_row_t *add_rail(const couple_t *couple, int path)
{
    path_row_t *row = add_path(couple->ours, couple->theirs);
    name_end(&row->from, couple->ours, couple->pairing->paths[path].local);
    name_end(&row->to, couple->theirs, couple->pairing->paths[path].remote);
    return row;
}

static bool is_guess(const couple_t *couple, int path)
{
    bool has_rival = false;
    for (int i = 0; i < couple->pairing->path_count; ++i) {
        has_rival |= 1 == __builtin_popcount(ports_of(couple, i) & ports_of(couple, path));
    }
    return has_rival;
}

/* Measures each port once if it can, and adds the rails that ib would have tried in vain. */
static void try_rails(const couple_t *couple)
{
    uint32_t taken = 0;
    bool is_measured[BTL_IB_MAX_PATHS] = {false};
    for (int i = 0; i < couple->pairing->path_count; ++i) {
        is_measured[i] = answers(couple, i) && !(taken & ports_of(couple, i));
        taken |= is_measured[i] ? ports_of(couple, i) : 0;
    }
    for (int i = 0; i < couple->pairing->path_count; ++i) {
        if (!is_measured[i] && i >= couple->pairing->rail_count) {
            continue;
        }
        path_row_t *row = add_rail(couple, i);
        row->is_guess = !is_measured[i] && 0 != taken && is_guess(couple, i);
        if (row->is_guess) {
            row->verdict = PATH_DEAD;
            PUT(row->why, "it does not connect (no answer)");
        } else {
            probe(couple->peer, &couple->theirs->target, couple->pairing->paths[i], row);
        }
    }
}

static void add_cable(const couple_t *couple, int our_port, const char *their_port)
{
    cable_row_t *row = add_rows(&report.cabling, 1);
    PUT(row->from.host, "%s", couple->ours->record.host);
    PUT(row->from.port, "%s", couple->ours->ports[our_port]);
    PUT(row->to.host, "%s", couple->theirs->record.host);
    PUT(row->to.port, "%s", their_port);
}

static void note_cabling(const couple_t *couple)
{
    for (int port = 0; port < mca_btl_ib_fabric.port_count; ++port) {
        uint32_t reached = 0;
        for (int i = 0; i < couple->pairing->path_count; ++i) {
            if ((ports_of(couple, i) >> port & 1) && answers(couple, i)) {
                reached |= ports_of(couple, i) >> BTL_IB_MAX_PORTS;
            }
        }
        if (0 == reached) {
            add_cable(couple, port, "");
        }
        for (; 0 != reached; reached &= reached - 1) {
            add_cable(couple, port, couple->theirs->ports[__builtin_ctz(reached)]);
        }
    }
}

static void try_host(const card_t *ours, const card_t *theirs)
{
    if (0 == ours->record.address_count || 0 == theirs->record.address_count) {
        char why[PHRASE_SIZE];
        PUT(why, "%s cannot use ib",
            (0 == ours->record.address_count ? ours : theirs)->record.host);
        add_missing_path(ours, theirs, why);
        return;
    }
    mca_btl_ib_enter();
    mca_btl_ib_peer_t *peer
        = mca_btl_ib_peer_get((opal_process_name_t){OPAL_PROC_MY_NAME.jobid, theirs->rank});
    if (NULL == peer || !mca_btl_ib_peer_describe(peer, &theirs->record)) {
        give_up("out of memory");
    }
    peer->tcp_port = 0; /* a path that is silent for any reason counts as dead, in time */
    mca_btl_ib_leave();
    const couple_t couple = {ours, theirs, peer, &peer->host->pairing};
    if (0 == couple.pairing->path_count) {
        add_missing_path(ours, theirs, couple.pairing->reason);
    }
    probe_cabling(peer);
    try_rails(&couple);
    note_cabling(&couple);
}

/* Returns the place of this rank's own. */
static size_t collect_cards(table_t *cards)
{
    size_t ours = 0;
    for (int rank = 0; rank < job_size(); ++rank) {
        size_t size;
        void *bytes = job_fetch(rank, CARD_KEY, &size);
        if (sizeof(card_t) == size) {
            ours = rank == job_rank() ? cards->count : ours;
            memcpy(add_rows(cards, 1), bytes, size);
        }
        free(bytes);
    }
    return ours;
}

void try_paths(mca_btl_ib_discovery_t *discovery)
{
    card_t card = {.rank = job_rank()};
    bool open = NULL != discovery && open_ports(discovery, &card);
    if (!open) {
        card.record.address_count = 0;
        PUT(card.record.host, "%s", mca_btl_ib_host());
    }
    job_publish(CARD_KEY, &card, NULL != discovery ? sizeof(card) : 1);
    job_meet();

    table_t cards = {.row_size = sizeof(card_t)};
    size_t place = NULL != discovery ? collect_cards(&cards) : 0;
    size_t others = cards.count > 0 ? cards.count - 1 : 0;
    size_t peers = MIN(others, (size_t) options.peers);
    /* The other ranks know only how many ranks there are, which is enough to keep in step. */
    for (int round = 0; round < MIN(options.peers, job_size() - 1); ++round) {
        if ((size_t) round < peers) {
            /* Spread out, so that the paths cross switches. */
            size_t distance = 1 + round * others / peers;
            try_host(&card, (card_t *) cards.rows + (place + distance) % cards.count);
        }
        job_meet();
    }
    free(cards.rows);
    if (open) {
        close_ports(discovery);
    }
}
