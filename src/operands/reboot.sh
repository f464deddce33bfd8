# shellcheck shell=sh
# The boot's ID makes this harmless to run a second time.
read -r boot </proc/sys/kernel/random/boot_id
if [ "$boot" = "$BOOT_ID" ]; then
  sync
  reboot
fi
