AM_CPPFLAGS = -D_GNU_SOURCE $(btl_ib_CPPFLAGS)
AM_LDFLAGS = $(btl_ib_LDFLAGS)
LDADD = $(btl_ib_LIBS) -ldl

check_PROGRAMS = inventory
