#!/bin/sh
# Only a driver that came with the node has host services that hold the GPUs.
export WITH_SHUTDOWN_HOST_GPU_CLIENTS="$IS_HOST_DRIVER"
if [ -x /mig-agent/gpu-operator ]; then
  exec /mig-agent/gpu-operator mig agent --directory /mig-agent
fi
exec nvidia-mig-manager
