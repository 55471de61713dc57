/* This process's mappings in order of address, from /proc/self/maps. */
#ifndef MCA_BTL_IB_MAPS_H
#define MCA_BTL_IB_MAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    uintptr_t start, end;
    bool anonymous; /* and private, so that no file or other process can take its pages away */
    bool heap;
} mca_btl_ib_map_t;

/* NULL with errno set. Close it with fclose. */
FILE *mca_btl_ib_maps_open(void);
/* Reads on to the next mapping that ends above `address`. */
bool mca_btl_ib_maps_next(FILE *maps, uintptr_t address, mca_btl_ib_map_t *map);
/* Whether the process has used a quarter of the mappings that vm.max_map_count allows. */
bool mca_btl_ib_maps_crowded(void);

#endif
