#include "osc_ib/osc_ib_landing.h"

#include <sys/mman.h>

enum {
    AREA_SIZE = 2 * OSC_IB_HALF_AREA,
    /* One CPU applies them all, so more would gain nothing. */
    AREAS = 2,
};

typedef struct {
    char *base;
    mca_btl_ib_region_t *region; /* NULL if there was no room to pin it */
    const mca_osc_ib_peer_t *borrower;
} area_t;

static area_t areas[AREAS];

mca_osc_ib_loan_t mca_osc_ib_lend_area(const mca_osc_ib_peer_t *origin)
{
    mca_osc_ib_loan_t loan = {0};
    while (loan.area < AREAS && NULL != areas[loan.area].borrower) {
        ++loan.area;
    }
    if (AREAS == loan.area || NULL == origin->endpoint) {
        return loan;
    }
    area_t *area = &areas[loan.area];
    if (NULL == area->base) {
        area->base = mca_osc_ib_map(AREA_SIZE);
        area->region = mca_osc_ib_core.register_window(area->base, AREA_SIZE);
    }
    if (NULL != area->region) {
        area->borrower = origin;
        loan.address = (uintptr_t) area->base;
        memcpy(loan.keys, &area->region->keys, sizeof(loan.keys));
    }
    return loan;
}

const char *mca_osc_ib_landed_at(const mca_osc_ib_peer_t *origin, const mca_osc_ib_landed_t *landed,
                                 bool returns)
{
    if (landed->area >= AREAS || origin != areas[landed->area].borrower || landed->half > 1
        || landed->size > OSC_IB_HALF_AREA) {
        return NULL;
    }
    areas[landed->area].borrower = returns ? NULL : origin;
    return areas[landed->area].base + (size_t) landed->half * OSC_IB_HALF_AREA;
}

void mca_osc_ib_landing_close(void)
{
    for (area_t *area = areas; area < areas + AREAS; ++area) {
        if (NULL != area->region) {
            mca_osc_ib_core.deregister(area->region);
        }
        if (NULL != area->base) {
            munmap(area->base, AREA_SIZE);
        }
        *area = (area_t){0};
    }
}
