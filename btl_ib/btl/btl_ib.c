#include "btl_ib/btl/btl_ib.h"

mca_btl_base_module_t mca_btl_ib_module;
bool mca_btl_ib_finalizing;
