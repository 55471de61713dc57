/* A property test is a function that is called with many seeds. `PROGRAM SEED` repeats one. */
#ifndef PROPERTY_H
#define PROPERTY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require(condition, __FILE__, __LINE__, #condition)

static uint64_t current_seed, random_state;

static inline void require(bool holds, const char *file, int line, const char *condition)
{
    if (!holds) {
        (void) fprintf(stderr, "%s:%d: with seed %llu, %s does not hold\n", file, line,
                       (unsigned long long) current_seed, condition);
        exit(1);
    }
}

/* SplitMix64 */
static inline uint64_t random_bits(void)
{
    uint64_t value = random_state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static inline uint64_t between(uint64_t low, uint64_t high)
{
    return low + random_bits() % (high - low + 1);
}

static inline bool one_in(unsigned n)
{
    return 0 == random_bits() % n;
}

static inline void random_fill(void *bytes, size_t size)
{
    for (size_t i = 0; i < size; ++i) {
        ((uint8_t *) bytes)[i] = random_bits();
    }
}

static inline int for_each_seed(int argc, char **argv, uint64_t seeds, void (*property)(void))
{
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 0) : 1;
    uint64_t last = argc > 1 ? first : seeds;
    for (current_seed = first; current_seed <= last; ++current_seed) {
        random_state = current_seed;
        random_state = random_bits();
        property();
    }
    printf("held for %llu seeds\n", (unsigned long long) (last - first) + 1);
    return 0;
}

#endif
