#!/bin/sh
# NVIDIA's runtime is started by a script that runs `cat /proc/modules`, and injects nothing unless it finds the driver.
[ "$*" = /proc/modules ] || exec /bin/cat "$@"
[ ! -e /sys/module/nvidia ] || echo "nvidia 1 0 - Live 0x0"
