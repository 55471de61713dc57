/* What the layers above have yet to hear. A link or a peer is queued once and read as it then is,
 * so telling takes no memory and cannot fail. */
#include "btl_ib/connect/btl_ib_method.h"

atomic_bool mca_btl_ib_has_news;

static mca_btl_ib_link_t *links, **links_end = &links;
static mca_btl_ib_peer_t *peers;
static mca_btl_ib_news_t device_failure;

void mca_btl_ib_announce_link(mca_btl_ib_link_t *link)
{
    /* In order, so that a link is known to be down before its successor is known to be up. */
    if (!link->in_news) {
        link->in_news = true;
        link->next_news = NULL;
        *links_end = link;
        links_end = &link->next_news;
    }
    mca_btl_ib_has_news = true;
}

void mca_btl_ib_announce_peer(mca_btl_ib_peer_t *peer)
{
    if (!peer->in_news) {
        peer->in_news = true;
        peer->next_news = peers;
        peers = peer;
    }
    mca_btl_ib_has_news = true;
}

void mca_btl_ib_announce_device_failure(const mca_btl_ib_port_t *port, const char *what)
{
    device_failure
        = (mca_btl_ib_news_t){.kind = BTL_IB_NEWS_DEVICE_FAILED, .port = port, .cause.what = what};
    mca_btl_ib_has_news = true;
}

static mca_btl_ib_news_t take_link(void)
{
    mca_btl_ib_link_t *link = links;
    links = link->next_news;
    if (NULL == links) {
        links_end = &links;
    }
    link->in_news = false;
    return (mca_btl_ib_news_t){.kind
                               = NULL != link->lane ? BTL_IB_NEWS_LINK_UP : BTL_IB_NEWS_LINK_DOWN,
                               .link = link,
                               .peer = link->peer,
                               .port = mca_btl_ib_port_of(link->qp.address),
                               .cause = link->cause,
                               .was_up = link->was_up,
                               .peer_gone = link->peer->gone};
}

static mca_btl_ib_news_t take_peer(void)
{
    mca_btl_ib_peer_t *peer = peers;
    peers = peer->next_news;
    mca_btl_ib_news_t news
        = {.kind = peer->gone ? BTL_IB_NEWS_PEER_GONE : BTL_IB_NEWS_PEER_MET, .peer = peer};
    if (!peer->gone && NULL != peer->given_up) {
        const mca_btl_ib_failure_t *failure = &peer->given_up->failure;
        news.kind = BTL_IB_NEWS_PEER_UNREACHABLE;
        news.port = failure->port;
        news.cause = failure->cause;
        news.refused = failure->at_peer;
    }
    peer->in_news = false;
    peer->given_up = NULL;
    return news;
}

mca_btl_ib_news_t mca_btl_ib_next_news(void)
{
    pthread_mutex_lock(&mca_btl_ib_connector.lock);
    mca_btl_ib_news_t news = device_failure;
    if (BTL_IB_NEWS_NONE != news.kind) {
        device_failure.kind = BTL_IB_NEWS_NONE;
    } else if (NULL != links) {
        news = take_link();
    } else if (NULL != peers) {
        news = take_peer();
    } else {
        mca_btl_ib_has_news = false;
    }
    pthread_mutex_unlock(&mca_btl_ib_connector.lock);
    return news;
}
