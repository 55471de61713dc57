#include "btl_ib/transfer/btl_ib_frag.h"

#include "btl_ib/fabric/btl_ib_pinning.h"

#include <sys/param.h>

enum {
    CACHE_LINE = 64,
    SMALL_BUDGET = 1024,
    LARGE_BUDGET_BYTES = 1 << 20,
    GROWTH_BYTES = 64 << 10,
    GLUT_BYTES = 32 << 20,
};

mca_btl_ib_pool_t mca_btl_ib_pinned[2], mca_btl_ib_unpinned[2];

static int prepare_frag(opal_free_list_item_t *item, void *pool)
{
    mca_btl_ib_frag_t *frag = (mca_btl_ib_frag_t *) item;
    frag->pool = pool;
    frag->base.des_segments = &frag->segment;
    frag->base.des_segment_count = 1;
    frag->base.order = MCA_BTL_NO_ORDER;
    frag->segment.seg_addr.lval = 0;
    frag->segment.seg_addr.pval = mca_btl_ib_frag_header(frag) + 1;
    return OPAL_SUCCESS;
}

static void open_pool(mca_btl_ib_pool_t *pool, size_t size, unsigned budget)
{
    size = mca_btl_ib_ring_record_size(size, true);
    pool->in_use = 0;
    pool->budget = budget;
    OBJ_CONSTRUCT(&pool->list, opal_free_list_t);
    /* Empty, so it cannot fail and nothing is pinned before the first message. */
    (void) opal_free_list_init(&pool->list, sizeof(mca_btl_ib_frag_t), CACHE_LINE,
                               OBJ_CLASS(mca_btl_base_descriptor_t), size, CACHE_LINE, 0, -1,
                               (int) howmany(GROWTH_BYTES, size), NULL, 0, NULL, prepare_frag,
                               pool);
}

void mca_btl_ib_frags_open(void)
{
    size_t large = mca_btl_ib_settings.buffer_size;
    const size_t sizes[] = {BTL_IB_SMALL_FRAG, large};
    /* Each adapter pins them and the lists never shrink, so under a low limit leave room. */
    size_t bytes
        = MIN(LARGE_BUDGET_BYTES, mca_btl_ib_pinning_limit() / 8 / mca_btl_ib_fabric.device_count);
    const unsigned budgets[] = {SMALL_BUDGET, MAX(bytes / large, BTL_IB_WINDOW / 2)};
    for (int i = 0; i < 2; ++i) {
        open_pool(&mca_btl_ib_unpinned[i], sizes[i], 0);
        open_pool(&mca_btl_ib_pinned[i], sizes[i], budgets[i]);
        mca_btl_ib_memory_back_list(&mca_btl_ib_pinned[i].list);
    }
}

void mca_btl_ib_frags_close(void)
{
    for (int i = 0; i < 2; ++i) {
        OBJ_DESTRUCT(&mca_btl_ib_unpinned[i].list);
        OBJ_DESTRUCT(&mca_btl_ib_pinned[i].list);
    }
}

bool mca_btl_ib_frags_glutted(void)
{
    return mca_btl_ib_unpinned[0].in_use * (sizeof(mca_btl_ib_frag_t) + BTL_IB_SMALL_FRAG)
               + mca_btl_ib_unpinned[1].in_use * mca_btl_ib_settings.buffer_size
           > GLUT_BYTES;
}
