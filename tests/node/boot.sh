#!/usr/bin/env bash
# One boot of the node, as the first process of further PID and mount namespaces. When it is killed, every container
# and mount goes with it, as in a power cut. $1 becomes /run, $2 is the kubelet, and the rest are its arguments.
set -euo pipefail
[ $$ = 1 ] || { echo "this is for the test on a real node to run" >&2; exit 1; }
here=$(dirname "$0")

mount --bind "$1" /run
shift
rm -rf /sys/module/nvidia
[ -f /dev/kmsg ] || { echo "/dev/kmsg is not made up" >&2; exit 1; }
: >/dev/kmsg
# The kubelet would spend seconds on each cgroup of the last boot. These are in the node's own branch.
find /sys/fs/cgroup -depth -type d -path '*/kubepods/*' -exec rmdir {} +

# The kubelet insists on these, and no namespace covers them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
  "kernel/random/boot_id=$(cat /proc/sys/kernel/random/uuid)"; do
  copy=$(mktemp -p /run)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# Whichever runtime handler a pod has, it ends in this program.
mkdir /run/bin
runc=$(command -v runc)
cp "$runc" /run/runc-program
install "$here/runc.sh" /run/bin/runc
mount --bind /run/bin/runc "$runc"
install "$here/cat.sh" /run/bin/cat

# Last, and after `--propagation private`, so that bidirectional mounts reach this namespace and no further.
mount --make-rshared /

# As systemd would. NVIDIA's toolkit ends containerd to make it read its configuration.
keep_running() { while :; do "$@" || sleep 1; done; }
PATH=/run/bin:/usr/local/bin:$PATH keep_running env --default-signal containerd >>/var/log/containerd.log 2>&1 &
keep_running "$@" &
wait
