/* The bytes that an adapter locks for its queues, and the inline size that it grants. */
#include <unistd.h>

#include "model.h"

enum {
    BLOCK = 64, /* of a send queue; also a completion */
    SGE_BYTES = 16,
    /* mlx5 leaves room in each request for the longest header, which on RC binds a window. */
    MLX5_RC_HEADER = 192,
    MLX5_UD_HEADER = 64,
    MLX5_INLINE_HEADER = 4,
    PLAIN_HEADER = 48,
};

static size_t in_pages(size_t bytes)
{
    return roundup(bytes, getpagesize());
}

static uint32_t mlx5_header(const struct ibv_qp_init_attr *init)
{
    return IBV_QPT_RC == init->qp_type ? MLX5_RC_HEADER : MLX5_UD_HEADER;
}

static uint32_t mlx5_request(const struct ibv_qp_init_attr *init)
{
    uint32_t gathered = init->cap.max_send_sge * SGE_BYTES;
    return roundup(
        mlx5_header(init) + MAX(gathered, MLX5_INLINE_HEADER + init->cap.max_inline_data), BLOCK);
}

uint32_t inline_granted(const struct adapter *adapter, const struct ibv_qp_init_attr *init)
{
    if (adapter->mlx5_queues && 0 != adapter->max_inline) {
        return mlx5_request(init) - mlx5_header(init) - MLX5_INLINE_HEADER;
    }
    return adapter->inline_ignored ? init->cap.max_inline_data
                                   : MIN(init->cap.max_inline_data, adapter->max_inline);
}

size_t qp_bytes(const struct adapter *adapter, const struct ibv_qp_init_attr *init)
{
    const struct ibv_qp_cap *cap = &init->cap;
    size_t receive = (size_t) SGE_BYTES * cap->max_recv_sge;
    if (adapter->mlx5_queues) {
        size_t receives = 0 == cap->max_recv_wr ? 0 : power_of_two(cap->max_recv_wr);
        return in_pages(power_of_two(cap->max_send_wr * mlx5_request(init))
                        + receives * power_of_two(receive));
    }
    size_t data
        = MAX(SGE_BYTES * cap->max_send_sge, MIN(cap->max_inline_data, adapter->max_inline));
    return in_pages(cap->max_send_wr * roundup(PLAIN_HEADER + data, BLOCK)
                    + cap->max_recv_wr * receive);
}

size_t cq_bytes(const struct adapter *adapter, uint32_t entries)
{
    return in_pages((size_t) (adapter->mlx5_queues ? power_of_two(entries + 1) : entries) * BLOCK);
}

size_t srq_bytes(const struct adapter *adapter, const struct ibv_srq_attr *attr)
{
    size_t entry = (size_t) SGE_BYTES * (attr->max_sge + 1);
    if (!adapter->mlx5_queues) {
        return in_pages(attr->max_wr * entry);
    }
    /* mlx5 adds as many entries again, where its limit allows. */
    uint32_t doubled = 2 * attr->max_wr + 1;
    uint32_t entries = doubled <= adapter->max_srq_wr ? doubled : attr->max_wr + 1;
    return in_pages((size_t) power_of_two(entries) * power_of_two(entry));
}
