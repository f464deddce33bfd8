# What .ci/run and .ci/full share. It is read from the repository's root.
# shellcheck shell=bash

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpu-operator-lab
# The tests install Kubernetes and Helm into the last of these, unless they are on PATH or in $KUBE_BIN.
PATH=${KUBE_BIN:+$KUBE_BIN:}$PATH:$cache/actionlint/bin:$cache/prometheus/usr/bin:$cache/kubernetes-1.34/bin

# Bash has its background jobs ignore Ctrl-C.
trap 'kill 0' INT

step() {
  printf '\n== [%d s] %s\n' "$SECONDS" "$*"
  "$@"
}

# Runs the functions $1 and $2 side by side, and fails if either does. It is for work that leaves a core idle.
together() {
  local first second code=0
  "$1" &
  first=$!
  "$2" &
  second=$!
  wait "$first" || code=$?
  wait "$second" || code=$?
  return "$code"
}

# Installs the Debian package $2 unless the command $1 exists.
need() {
  command -v "$1" >/dev/null && return
  apt-get update -qq
  apt-get install -y -qq "$2" >/dev/null
}
