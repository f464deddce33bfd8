#!/bin/sh
set -eu
results=/run/nvidia/validations
mkdir -p "$results"

refuse() {
  echo "$1"
  exit 1
}

# A driver image mounts its root here as its last step, after it has started its daemons. That holds for the images that
# do not report on those too. A fabric manager goes on to connect the GPUs after its start.
has_finished() {
  # shellcheck disable=SC3013 # dash, bash and busybox all have -ef.
  [ / -ef /run/nvidia/driver ] &&
    fabric=$(nvidia-smi --query-gpu=fabric.state --format=csv,noheader) &&
    ! echo "$fabric" | grep -q -e 'In Progress' -e 'Not Started'
}

# With this argument the probe has no initial delay, and each run waits until the next is due. A driver that gives no
# sign of having finished is checked once its module has been loaded for six runs, which is a minute. That includes a
# shared NVSwitch, whose fabric is in progress until a partition is activated. The count must end with the container,
# so it is kept where nobody mounts a volume.
if [ "${1:-}" = --wait ]; then
  runs=/var/driver-probes
  if [ -e /sys/module/nvidia/refcnt ]; then echo >>"$runs"; else : >"$runs"; fi
  next_run=$(($(date +%s) + 10))
  until has_finished; do
    if [ "$(date +%s)" -ge "$next_run" ]; then
      [ "$(wc -l <"$runs")" -ge 6 ] || refuse "the driver has not finished loading"
      break
    fi
    sleep 1
  done
fi

[ -e /sys/module/nvidia/refcnt ] || refuse "the nvidia kernel module is not loaded"
# Only some driver images report on their daemons.
daemons=$(cat "$results/.driver-daemons-status" 2>/dev/null) || daemons=Ready
[ "$daemons" = Ready ] || refuse "the driver's daemons report: $daemons"
nvidia-smi || refuse "the driver does not answer"

# The validator parses this file as a map of booleans, and must never see half of it.
printf '%s: %s\n' \
  GDRCOPY_ENABLED "${GDRCOPY_ENABLED:-false}" \
  GDS_ENABLED "${GDS_ENABLED:-false}" \
  GPU_DIRECT_RDMA_ENABLED "${GPU_DIRECT_RDMA_ENABLED:-false}" >"$results/.driver-ctr-ready.$$"
mv "$results/.driver-ctr-ready.$$" "$results/.driver-ctr-ready"
