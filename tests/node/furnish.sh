#!/usr/bin/env bash
# The first process in the node's namespaces: hides all that a kubelet or an operand would change, and runs a command.
set -euo pipefail
[ $$ = 1 ] || { echo "run confine.sh instead" >&2; exit 1; }

private() { mount -t tmpfs -o mode=755 tmpfs "$1"; }

# The machine's own /sys is covered by one that has only the processors, read-only, and our own branch of the cgroups.
cgroups=$(grep ' /sys/fs/cgroup' /proc/self/mounts)
for directory in /run /var/lib /var/log /var/tmp; do private "$directory"; done
mkdir /run/sys
private /run/sys
mkdir -p /run/sys/{devices/system,block,class/net,bus/pci/devices,module/firmware_class/parameters}
touch /run/sys/module/firmware_class/parameters/path
mount --bind -o ro /sys/devices/system /run/sys/devices/system
mount --move /run/sys /sys
while read -r _ root type options _; do
  mkdir -p "$root"
  mount -t "$type" -o "rw,${options#r[ow],}" "$type" "$root"
done <<<"$cgroups"
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

for directory in /etc /usr; do
  layer=/run/layers$directory
  mkdir -p "$layer"/{upper,work}
  mount -t overlay -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" overlay "$directory"
done

# The test sees this entry, and restarts the node's namespaces.
for directory in /usr/bin /usr/sbin; do
  rm -f "$directory/reboot"
  printf '#!/bin/sh\necho "reboot: asked for" >>/var/log/journal/entries\n' >"$directory/reboot"
  chmod +x "$directory/reboot"
done

# A privileged pod gets every device that it finds here.
mkdir /run/dev
private /run/dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
mkdir /run/dev/{pts,shm,char}
# A plain file stands in for the kernel's log.
touch /run/dev/kmsg
mount --move /run/dev /dev

# No link leaves the namespace. Giving the node the API server's cluster IP spares it a kube-proxy.
hostname gpu-node
ip link set lo up
ip link add node type bridge
ip address add 10.77.0.1/24 dev node
ip address add 10.96.0.1/32 dev node
ip link set node up

# No namespace covers the kernel's modules, so nothing here keeps the right to touch them.
# Not `exec`: the shell stays to reap orphans.
setpriv --bounding-set=-sys_module,-sys_boot "$@"
exit
