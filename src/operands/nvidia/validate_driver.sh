#!/bin/sh
nvidia-validator || exit
# After a reboot the runtime `nvidia` is known at once, but cannot make the next container before the toolkit has
# written this file and has restarted containerd. The kubelet would punish that with a back-off of 10, 20, 40 s.
if [ -d /host/run/nvidia/toolkit ] && [ ! -f /host/run/cdi/management.nvidia.com-gpu.yaml ]; then
  for _ in $(seq 15); do
    sleep 1
    [ ! -f /host/run/cdi/management.nvidia.com-gpu.yaml ] || break
  done
  sleep 2
fi
