/* The component: what Open MPI finds when it loads this file, and how it makes a module. */
#include "btl_hello.h"

#include <stdlib.h>

/* Adds the standard parameters, such as btl_hello_eager_limit. ompi_info calls this too. */
static int component_register(void)
{
    return mca_btl_base_param_register(&mca_btl_hello_component.btl_version, &mca_btl_hello_module);
}

/* Returns an array of modules, which the caller frees, or NULL to stay out of this job. */
static mca_btl_base_module_t **component_init(int *count, bool progress_threads, bool mpi_threads)
{
    (void) progress_threads, (void) mpi_threads;
    *count = 0;
    mca_btl_base_module_t *module = &mca_btl_hello_module;
    if (module->btl_eager_limit > BTL_HELLO_MAX_MESSAGE
        || module->btl_rndv_eager_limit > BTL_HELLO_MAX_MESSAGE
        || module->btl_max_send_size > BTL_HELLO_MAX_MESSAGE) {
        opal_output(0, "btl/hello: no limit may exceed %d bytes", BTL_HELLO_MAX_MESSAGE);
        return NULL;
    }

    mca_btl_hello_address_t address = {0};
    mca_btl_base_module_t **modules = malloc(sizeof(mca_btl_base_module_t *));
    if (NULL == modules || !mca_btl_hello_listen(&address)) {
        free(modules);
        return NULL;
    }

    /* The launcher hands this to whichever peer asks for it in add_procs. */
    int rc;
    OPAL_MODEX_SEND(rc, BTL_HELLO_MODEX_SCOPE, &mca_btl_hello_component.btl_version, &address,
                    sizeof(address));
    if (0 != rc) {
        module->btl_finalize(module);
        free(modules);
        return NULL;
    }
    modules[(*count)++] = module;
    return modules;
}

/* The loader derives this symbol's name from the file's, mca_btl_hello.so. */
mca_btl_base_component_t mca_btl_hello_component = {
    .btl_version
    = {MCA_BTL_DEFAULT_VERSION("hello"), .mca_register_component_params = component_register},
    .btl_init = component_init,
    .btl_progress = mca_btl_hello_progress,
};

/* Open MPI 6.0 needs this to link the component statically. */
#ifdef MCA_BASE_COMPONENT_INIT
MCA_BASE_COMPONENT_INIT(opal, btl, hello)
#endif
