AM_CPPFLAGS = -I$(top_srcdir) $(btl_ib_CPPFLAGS) $(MPI_CPPFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS) $(btl_ib_coverage_CFLAGS)
LDADD = $(top_builddir)/libmca_btl_ib.la $(btl_ib_opal_LIBS)

check_PROGRAMS = hit_cost intervals limits
# The program defines three verbs, which the component must see.
hit_cost_LDFLAGS = -export-dynamic
hit_cost_LDADD = $(MPI_LIBS) $(btl_ib_opal_LIBS) -ldl
limits_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=mca_btl_ib_pinning_allowance,--wrap=mca_btl_ib_may_pin
