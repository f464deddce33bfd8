# shellcheck shell=sh
# The engine puts itself into the background once it listens.
nv-hostengine && exec dcgmi diag --run "$LEVEL"
