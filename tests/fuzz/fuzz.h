/* What the libFuzzer targets share. */
#ifndef FUZZ_H
#define FUZZ_H

#include "btl_ib/fabric/btl_ib_address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define REQUIRE(condition) require(condition, __FILE__, __LINE__, #condition)

typedef struct {
    const uint8_t *bytes;
    size_t left;
} input_t;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds, const char *file, int line, const char *condition)
{
    if (!holds) {
        (void) fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
        abort();
    }
}

static inline uint8_t take_byte(input_t *input)
{
    if (0 == input->left) {
        return 0;
    }
    --input->left;
    return *input->bytes++;
}

/* `size` bytes with no slack for an overrun to hide in. The input gives their difference from a
 * well-formed `model`: any bytes can result, and the search starts behind the first checks. */
static inline void *take_variant(input_t *input, size_t size, const void *model, size_t model_size)
{
    uint8_t *variant = malloc(size); // NOLINT(clang-analyzer-optin.portability.UnixAPI)
    size_t given = MIN(size, input->left);
    memset(variant, 0, size);
    memcpy(variant, input->bytes, given);
    input->bytes += given;
    input->left -= given;
    for (size_t i = 0; i < MIN(size, model_size); ++i) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign)
        variant[i] ^= ((const uint8_t *) model)[i];
    }
    return variant;
}

static inline mca_btl_ib_address_t sound_address(int host, int port)
{
    return (mca_btl_ib_address_t){.gid = {0xfe, 0x80, [14] = host, [15] = port},
                                  .listener = 7,
                                  .max_message = 1 << 30,
                                  .speed = 100000,
                                  .lid = 8 * host + port,
                                  .pkey = 0xffff,
                                  .prefix_bits = 64,
                                  .flags = BTL_IB_ADDRESS_HAS_SRQ,
                                  .port = port,
                                  .device = port,
                                  .mtu = 5,
                                  .read_depth = 16};
}

#endif
