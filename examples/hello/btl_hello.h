/* hello: a BTL that carries messages within one host, as datagrams on Unix sockets. These are
 * reliable and keep their boundaries, so all that is left to do is what Open MPI asks. */
#ifndef MCA_BTL_HELLO_H
#define MCA_BTL_HELLO_H

#include "opal_config.h"

#include "opal/mca/btl/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#if BTL_VERSION >= 330
#    include "opal/mca/pmix/pmix-internal.h"
#    define BTL_HELLO_MODEX_SCOPE PMIX_LOCAL
#else
#    include "opal/mca/pmix/pmix.h"
#    define BTL_HELLO_MODEX_SCOPE OPAL_PMIX_LOCAL
#endif

#include <sys/socket.h>
#include <sys/un.h>

enum {
    BTL_HELLO_MAX_MESSAGE = 16384
};

/* What each process publishes at start-up. */
typedef struct {
    uint64_t token; /* any user can write to the socket, but only the job knows this */
    socklen_t length;
    struct sockaddr_un name;
} mca_btl_hello_address_t;

/* A multiple of eight bytes, because receivers expect their data to be aligned. */
typedef struct {
    uint64_t token;
    opal_process_name_t sender;
    uint64_t tag;
} mca_btl_hello_header_t;

OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_hello_component;
extern mca_btl_base_module_t mca_btl_hello_module;

/* Opens this process's socket. The module's btl_finalize closes it. */
bool mca_btl_hello_listen(mca_btl_hello_address_t *address);
int mca_btl_hello_progress(void);

#endif
