/* What the tests of pure functions share. */
#ifndef FABRIC_CHECK_H
#define FABRIC_CHECK_H

#include "btl_ib/fabric/btl_ib_address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define COUNT(array)     ((int) (sizeof(array) / sizeof(*(array))))

enum {
    ROUNDS = 20000
};

void check(bool holds, const char *condition, const char *file, int line);

/* Seeded, so that every run is the same. */
int random_below(int limit);
/* Fills in 0 to count - 1, in random order. */
void shuffle(int *items, int count);

/* A RoCE v2 address of a 100 Gbit/s port, from text such as 192.0.2.1/24. */
mca_btl_ib_address_t roce(int port, const char *text);
mca_btl_ib_address_t infiniband(int port, const char *gid, uint16_t pkey);
/* One of few kinds, subnets and speeds, so that equal ones are common. Unique by host and port. */
mca_btl_ib_address_t random_address(int host, int port, int fabric);

void test_settings(void);
void test_addresses(void);
void test_ranking(void);
void test_pairing(void);

#endif
