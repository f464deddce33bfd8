#!/bin/sh
# Stands in for the programs in NVIDIA's images, by the name that it is called under. Each checks the mounts, variables
# and rights that the real one needs, and keeps its side of the files under /run/nvidia/validations.
set -u
program=${0##*/}
results=/run/nvidia/validations

note() { echo "$program: $*" | tee -a /journal/entries; }
broken() {
  note "BROKEN: $*"
  exit 1
}
must() { "$@" >/dev/null || broken "$*"; }
mounted() { for path; do must grep -q " $path " /proc/self/mountinfo; done; }
given() { for name; do env | grep -q "^$name=." || broken "$name is not set"; done; }
await() { until "$@" >/dev/null 2>&1; do sleep 1; done; }
# Runs until it is told to stop, and then runs $1.
serve() {
  # shellcheck disable=SC2064 # The command is meant to be fixed now.
  trap "${1:-:}; note stopped; exit 0" TERM
  note started
  while :; do
    sleep 3600 &
    wait
  done
}
# What the entry script of an operand must have waited for and exported.
knows_the_driver() {
  must test "${DRIVER_ROOT_CTR_PATH:-}" = /driver-root
  must test -x /driver-root/usr/bin/nvidia-smi
  mounted /host /var/run/cdi
}
is_running() { grep -qs "bin[/]$1" /proc/[0-9]*/cmdline; }
pods_here() { kubectl get pods --field-selector "spec.nodeName=$NODE_NAME" -o name "$@"; }

label_operands() {
  for operand in operator-validator container-toolkit device-plugin gpu-feature-discovery dcgm dcgm-exporter mig-manager client; do
    must kubectl label node "$NODE_NAME" --overwrite --field-manager=driver-manager "nvidia.com/gpu.deploy.$operand=$1"
  done
}
operands_are_gone() {
  left=$(pods_here -n "$OPERATOR_NAMESPACE" -l 'app,app notin (nvidia-driver-daemonset,gpu-operator,nvidia-node-status-exporter)') &&
    [ -z "$left" ]
}

driver_manager() {
  must test "$*" = uninstall_driver
  given NODE_NAME OPERATOR_NAMESPACE DRIVER_CONFIG_DIGEST
  mounted /run/nvidia /host /sys
  must pods_here -A
  if [ -e /sys/module/nvidia ]; then
    must test -z "$(pods_here -A -l app=train)"
    label_operands paused-for-driver-upgrade
    await operands_are_gone
    # The validator's preStop hook has removed its results.
    must test -z "$(ls "$results")"
    rm -r /sys/module/nvidia
    note "unloaded the old driver"
    label_operands true
  fi
}

# Puts the mock NVML where a driver has its libraries, and makes its device files. They all lead to /dev/null.
install_mock() {
  libraries=/usr/lib/$(uname -m)-linux-gnu
  mkdir -p "$libraries"
  must cp /mock/libnvidia-ml.so "$libraries/libnvidia-ml.so.$DRIVER_VERSION"
  ln -s "libnvidia-ml.so.$DRIVER_VERSION" "$libraries/libnvidia-ml.so.1"
  sed "s/driver_version: .*/driver_version: \"$DRIVER_VERSION\"/" /mock/nvml.yaml >/sys/module/nvidia/nvml.yaml
  for device in 0 1 2 3 4 5 6 7 ctl -uvm -uvm-tools; do
    must mknod -m 666 "/root-alone/dev/nvidia$device" c 1 3
  done
}

# An older image does not report on its daemons.
report_daemons() { [ "${IS_OLDER_IMAGE:-}" = true ] || echo "$1" >"$results/.driver-daemons-status"; }

driver() {
  must test "$*" = init
  given DRIVER_CONFIG_DIGEST KERNEL_MODULE_TYPE NODE_IP
  mounted /run/nvidia /lib/firmware /host-etc/os-release /sys/module/firmware_class/parameters/path
  mkdir -p "$results" /root-alone /usr/bin
  report_daemons NotReady
  [ ! -f /journal/load-seconds ] || sleep $(($(cat /journal/load-seconds) - 4))
  must mount --bind / /root-alone
  must mount --make-private /root-alone
  must mount --bind /journal /root-alone/journal
  cp /stand_in.sh /usr/bin/nvidia-smi
  mkdir -p /sys/module/nvidia
  [ ! -d /mock ] || install_mock
  echo 0 >/sys/module/nvidia/refcnt
  # The daemons take long enough for the startup probe to have had a chance to pass too soon.
  sleep 4
  must test ! -e "$results/.driver-ctr-ready"
  report_daemons Ready
  # Others see this only if the mount is bidirectional, and theirs follow the host.
  must mount --rbind /root-alone /run/nvidia/driver
  serve "must test ! -e $results/.driver-ctr-ready; umount -l /run/nvidia/driver"
}

# The health agent runs this in the driver's root, which has no /sys.
smi() {
  case ${1:-} in
  --query-gpu=index,power.*)
    watts=700
    [ ! -e /watts ] || read -r watts </watts
    echo "0, $watts.00 W, 200.00 W, 700.00 W, 700.00 W"
    ;;
  -i) echo "$4" >/watts && echo "nvidia-smi: $*" >>/journal/entries ;;
  --query-gpu=*) echo "00000000:1B:00.0, GPU-one, Enabled, None" && echo "00000000:3C:00.0, GPU-two, Enabled, None" ;;
  --query-remapped-rows=*) echo "00000000:1B:00.0, No, No" && echo "00000000:3C:00.0, No, No" ;;
  --gpu-reset | -pm) echo "nvidia-smi: $*" >>/journal/entries ;;
  *) test -e /sys/module/nvidia/refcnt ;;
  esac
}

toolkit() {
  knows_the_driver
  must test "$RUNTIME" = containerd
  must test -f "$RUNTIME_CONFIG" -a -S "$RUNTIME_SOCKET" -a -d "${RUNTIME_DROP_IN_CONFIG%/*}"
  must pidof containerd
  mounted "$ROOT" "${TOOLKIT_PID_FILE%/*}"
  # The node's containerd has this path as the program of its handler `nvidia`, whose pods cannot start without it.
  mkdir -p "$ROOT/toolkit"
  [ -L "$ROOT/toolkit/nvidia-container-runtime" ] || must ln -s /run/bin/runc "$ROOT/toolkit/nvidia-container-runtime"
  serve
}

validator() {
  [ "$COMPONENT" = metrics ] || rm -f "$results/$COMPONENT-ready"
  facts=
  case $COMPONENT in
  driver)
    mounted /host /host-dev-char
    must kubectl get daemonsets -n "$OPERATOR_NAMESPACE"
    await test -f "$results/.driver-ctr-ready"
    must test "$(grep -Ec '^[A-Z_]+_ENABLED: (true|false)$' "$results/.driver-ctr-ready")" = 3
    must /run/nvidia/driver/usr/bin/nvidia-smi
    facts="IS_HOST_DRIVER=false NVIDIA_DRIVER_ROOT=/run/nvidia/driver DRIVER_ROOT_CTR_PATH=/driver-root"
    ;;
  toolkit) must test "$NVIDIA_VISIBLE_DEVICES" = all ;;
  cuda)
    given VALIDATOR_IMAGE VALIDATOR_RUNTIME_CLASS
    must kubectl auth can-i create pods -n "$OPERATOR_NAMESPACE"
    ;;
  plugin) must kubectl get node "$NODE_NAME" ;;
  metrics)
    must test -d "$results"
    serve
    ;;
  *) broken "there is no check $COMPONENT" ;;
  esac
  note "$COMPONENT passed"
  scratch=$(mktemp -p "$results" .XXXXXX)
  echo "$facts" | tr ' ' '\n' >"$scratch"
  mv "$scratch" "$results/$COMPONENT-ready"
}

config_manager() {
  must kubectl get node "$NODE_NAME"
  must ln -sf "$CONFIG_FILE_SRCDIR/$DEFAULT_CONFIG" "$CONFIG_FILE_DST"
  [ "$ONESHOT" = true ] && return
  # It signals the reader, so it must see its process.
  await is_running "$PROCESS_TO_SIGNAL"
  serve
}

case $program in
driver-manager) driver_manager "$@" ;;
nvidia-driver) driver "$@" ;;
nvidia-smi | vectorAdd) smi "$@" ;;
nvidia-toolkit) toolkit ;;
nvidia-validator) validator ;;
config-manager) config_manager ;;
nvidia-device-plugin)
  knows_the_driver
  must test -S /var/lib/kubelet/device-plugins/kubelet.sock -a -s "$CONFIG_FILE"
  serve
  ;;
gpu-feature-discovery)
  must test -s "$CONFIG_FILE"
  mounted /etc/kubernetes/node-feature-discovery/features.d
  must kubectl get pod "$POD_NAME" -n "$NAMESPACE"
  serve
  ;;
nvidia-mig-manager)
  knows_the_driver
  must test "${WITH_SHUTDOWN_HOST_GPU_CLIENTS:-}" = false
  note started
  RUNS=/journal exec sh /mig_manager.sh
  ;;
nvidia-mig-parted) cat /generated.json ;;
dcgm-exporter)
  must test -S /var/lib/kubelet/pod-resources/kubelet.sock
  mkdir -p /www && touch /www/health
  must httpd -h /www -p "${DCGM_EXPORTER_LISTEN#:}"
  serve
  ;;
train)
  note "has $(find /dev -name 'nvidia[0-9]' | wc -l) GPU and $(find /usr -name 'libnvidia-ml.so.*.*' -exec basename {} ';')"
  serve
  ;;
*) broken "there is no such stand-in" ;;
esac
