#!/bin/sh
# Generates configure for the standalone build. Inside Open MPI, its autogen.pl does that.
set -e
cd "$(dirname "$0")"
exec autoreconf --install --force
