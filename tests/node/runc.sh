#!/bin/sh
# Runs runc, after giving the container the made-up host: the node's /sys in place of the kernel's, and a
# delete_module that succeeds and does nothing. It also gets the journal.
set -eu
bind() { printf '{"destination":"%s","type":"bind","source":"%s","options":["rbind","rprivate"]}' "$1" "$2"; }
unloading='{"names":["delete_module"],"action":"SCMP_ACT_ERRNO","errnoRet":0}'

rewrite() {
  sed -i 's|{"destination":"/sys","type":"sysfs"[^}]*}|'"$(bind /sys /sys)|" "$1"
  sed -i 's|"mounts":\[|&'"$(bind /journal /var/log/journal),|" "$1"
  if grep -q '"sysfs"' "$1"; then
    echo "$1 would mount the machine's own /sys" >&2
    exit 1
  fi
  grep -q '"seccomp":' "$1" ||
    sed -i 's|"linux":{|&"seccomp":{"defaultAction":"SCMP_ACT_ALLOW","syscalls":['"$unloading]},|" "$1"
}

previous=
for word; do
  [ "$previous" != --bundle ] || rewrite "$word/config.json"
  previous=$word
done
exec /run/runc-program "$@"
