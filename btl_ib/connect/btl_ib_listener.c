#include "btl_ib/connect/btl_ib_listener.h"

mca_btl_ib_listeners_t mca_btl_ib_listeners;
