#!/bin/sh
# The `version` at the top of a configuration of containerd's.
config_version() {
  sed -n '/^[[:space:]]*\[/q; s/^[[:space:]"'\'']*version[[:space:]"'\'']*=[[:space:]]*\([0-9]\).*/\1/p'
}

# The toolkit gives its drop-in the version that `containerd config dump` shows. That is 4 from containerd 2.3 on, which
# does not start with a drop-in that is newer than the main file. Then the toolkit has to read that file instead. One
# without a version is left to the dump: the toolkit would take it for version 1, and register no runtime.
if [ "${RUNTIME:-}" = containerd ] && [ -f "${RUNTIME_CONFIG:-}" ] &&
  [ -z "${RUNTIME_CONFIG_SOURCE:-}${RUNTIME_CONFIG_SOURCES:-}" ]; then
  declared=$(config_version <"$RUNTIME_CONFIG")
  dumped=$(chroot /host "${RUNTIME_EXECUTABLE_PATH:-containerd}" config dump | config_version)
  if [ "${dumped:-0}" -ge 4 ] && [ "${declared:-$dumped}" -lt "$dumped" ]; then
    export RUNTIME_CONFIG_SOURCE=file
  fi
fi

# The toolkit restarts containerd. In releases 1.6.9 to 1.6.14, doing that in a container's first seconds gets the
# container killed, and it would loop. Later ones need only the time to report this container's start.
case $(chroot /host "${RUNTIME_EXECUTABLE_PATH:-containerd}" --version 2>/dev/null) in
*[\ v]1.7.* | *[\ v]2.[0-9].*) sleep 1 ;;
*) sleep 5 ;;
esac
exec nvidia-toolkit
