/* Which paths are slow, and which end of a bad path is to blame. */
#include "tools/doctor/doctor.h"

#include <sys/param.h>

/* The faster end, so that a link that came up too slow is compared with the healthy ones. */
static uint32_t link_speed(const path_row_t *path)
{
    return MAX(path->from.speed, path->to.speed);
}

static int compare_bandwidths(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *) left;
    uint32_t b = *(const uint32_t *) right;
    return (a > b) - (a < b);
}

/* The upper quartile: one bad host of three already spoils most paths. */
static uint32_t usual_bandwidth(uint32_t speed)
{
    table_t measured = {.row_size = sizeof(uint32_t)};
    EACH_ROW (path_row_t, path, report.paths) {
        if (PATH_DEAD != path->verdict && speed == link_speed(path)) {
            *(uint32_t *) add_rows(&measured, 1) = path->bandwidth;
        }
    }
    uint32_t *bandwidths = measured.rows;
    if (NULL == bandwidths) {
        return 0;
    }
    qsort(bandwidths, measured.count, sizeof(*bandwidths), compare_bandwidths);
    uint32_t usual = bandwidths[measured.count * 3 / 4];
    free(bandwidths);
    return usual;
}

static bool falls_short(uint64_t figure, uint64_t reference)
{
    return 100 * figure < options.slow_percent * reference;
}

static void judge_speed(path_row_t *path, uint32_t usual)
{
    const path_end_t *slower = path->from.speed < path->to.speed ? &path->from : &path->to;
    if (falls_short(slower->speed, link_speed(path))) {
        PUT(path->why, "the link of %s %s runs at %u Mbit/s, and the other end's at %u",
            slower->host, slower->port, slower->speed, link_speed(path));
    } else if (path->bandwidth < (uint32_t) options.least_bandwidth) {
        PUT(path->why, "it carries %u Mbit/s, and --min-bandwidth is %d", path->bandwidth,
            options.least_bandwidth);
    } else if (falls_short(path->bandwidth, usual)) {
        PUT(path->why, "it carries %u Mbit/s, and paths of the same link speed %u", path->bandwidth,
            usual);
    } else {
        return;
    }
    path->verdict = PATH_SLOW;
}

static bool same_end(const path_end_t *a, const path_end_t *b)
{
    return 0 == strcmp(a->host, b->host) && 0 == strcmp(a->port, b->port);
}

/* Whether some path does better in the same role, since a fault may affect one direction. */
static bool does_better(const path_row_t *bad, bool as_source)
{
    EACH_ROW (path_row_t, path, report.paths) {
        if (path->verdict < bad->verdict
            && (as_source ? same_end(&path->from, &bad->from) : same_end(&path->to, &bad->to))) {
            return true;
        }
    }
    return false;
}

static void append_cure(mca_btl_ib_text_t *cure, const path_row_t *path)
{
    if ('\0' == path->from.port[0]) {
        mca_btl_ib_append(cure, "Compare the two hosts' ports, settings and findings.");
        return;
    }
    bool source_works = does_better(path, true);
    if (source_works != does_better(path, false)) {
        const path_end_t *suspect = source_works ? &path->to : &path->from;
        mca_btl_ib_append(cure, "Suspect %s %s, since the other end does better elsewhere. ",
                          suspect->host, suspect->port);
    }
    mca_btl_ib_append(
        cure, "%s",
        PATH_DEAD == path->verdict
            ? "Check cables, switches, routes, firewalls and MTUs; or keep ib off the "
              "port with btl_ib_if_exclude."
            : "Check the link's speed, width and error counters, the adapter's PCIe "
              "slot, and other traffic.");
}

static void report_path(const path_row_t *path)
{
    mca_btl_ib_text_t cure = {0};
    append_cure(&cure, path);
    const char *gap = '\0' != path->from.port[0] ? " " : "";
    finding_row_t *finding = add_finding(PATH_DEAD == path->verdict ? ERROR : WARNING, "paths",
                                         cure.text, "the path from %s%s%s to %s%s%s is %s: %s",
                                         path->from.host, gap, path->from.port, path->to.host, gap,
                                         path->to.port, verdict_name(path->verdict), path->why);
    PUT(finding->host, "%s", path->from.host);
}

static bool is_cabled(const path_end_t *end)
{
    EACH_ROW (cable_row_t, cable, report.cabling) {
        if ('\0' != cable->to.port[0]
            && (same_end(&cable->from, end) || same_end(&cable->to, end))) {
            return true;
        }
    }
    return false;
}

/* Two ports that each reach others were only paired by mistake, and ib finds that out too. */
static void drop_wrong_guesses(void)
{
    path_row_t *kept = report.paths.rows;
    EACH_ROW (path_row_t, path, report.paths) {
        if (!(path->is_guess && is_cabled(&path->from) && is_cabled(&path->to))) {
            memmove(kept++, path, sizeof(*path));
        }
    }
    report.paths.count = NULL != kept ? kept - (path_row_t *) report.paths.rows : 0;
}

void judge_paths(void)
{
    drop_wrong_guesses();
    if (1 == report.hosts.count && options.peers > 0) {
        add_finding(NOTE, "paths",
                    "To try paths, give mpirun several hosts and --map-by ppr:1:node.",
                    "all ranks are on one host, so no path was tried");
    }
    /* Each link speed once; there are few. */
    for (uint32_t speed = 0, next; UINT32_MAX != speed; speed = next) {
        uint32_t usual = usual_bandwidth(speed);
        next = UINT32_MAX;
        EACH_ROW (path_row_t, path, report.paths) {
            if (link_speed(path) > speed) {
                next = MIN(next, link_speed(path));
            } else if (link_speed(path) == speed && PATH_DEAD != path->verdict) {
                judge_speed(path, usual);
            }
        }
    }
    EACH_ROW (path_row_t, path, report.paths) {
        if (PATH_OK != path->verdict) {
            report_path(path);
        }
    }
}
