#!/bin/bash
# Usage: build.sh [COMPILER-FLAG...]
# Builds mca_btl_hello.so in the current folder, against the Open MPI whose mpicc is on PATH.
set -euo pipefail
here=$(dirname "$0")
headers=$(ompi_info --path pkgincludedir --parsable | cut -d: -f3-)

# From 5.0 on, OPAL's headers include PMIx's, and three of its own that it does not install.
flags=()
if [[ -d $headers/opal/mca/threads ]]; then
    pmix=$(pkg-config --cflags --libs pmix)
    read -ra flags <<<"$pmix"
    flags+=(-idirafter "$here/../../stand-ins" -idirafter "$here/stand-ins")
fi

mpicc -O2 -shared -fPIC -fvisibility=hidden -Wl,-z,now -isystem "$headers" "$here"/btl_hello_*.c \
    "${flags[@]}" -lopen-pal -o mca_btl_hello.so "$@"
