# Builds the component inside Open MPI's tree, after libmpi. The standalone build uses the
# Makefile.am above this one.

include $(srcdir)/Makefile.sources

mcacomponentdir = $(ompilibdir)
mcacomponent_LTLIBRARIES = mca_pml_ib.la
mca_pml_ib_la_SOURCES = $(pml_ib_sources)
mca_pml_ib_la_CPPFLAGS = -I$(srcdir)/.. -D_GNU_SOURCE
mca_pml_ib_la_LIBADD = $(top_builddir)/ompi/lib@OMPI_LIBMPI_NAME@.la -ldl
mca_pml_ib_la_LDFLAGS = -module -avoid-version -Wl,-z,now,-z,nodelete
