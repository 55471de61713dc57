# For a build inside Open MPI, as opal/mca/btl/hello. Outside it, use build.sh.
sources = btl_hello.h btl_hello_component.c btl_hello_module.c

if MCA_BUILD_opal_btl_hello_DSO
mcacomponentdir = $(opallibdir)
mcacomponent_LTLIBRARIES = mca_btl_hello.la
mca_btl_hello_la_SOURCES = $(sources)
mca_btl_hello_la_LDFLAGS = -module -avoid-version
else
noinst_LTLIBRARIES = libmca_btl_hello.la
libmca_btl_hello_la_SOURCES = $(sources)
endif
