# shellcheck shell=sh
# An engine that forks closes every descriptor, which takes minutes where a container may have a billion.
nv-hostengine -n &
tries=0
until dcgmi discovery --list >/dev/null 2>&1; do
  tries=$((tries + 1))
  if [ "$tries" -ge 60 ]; then
    echo "DCGM's engine does not answer" >&2
    exit 1
  fi
  sleep 1
done
# dcgmi exits with an error for a skipped test or a warning too, so its report decides.
report=$(dcgmi diag --run "$LEVEL" --json) || true
echo "$report"
echo "$report" | grep -Eq '"status" *: *"(Pass|Warn)"' && ! echo "$report" | grep -Eq '"status" *: *"Fail"'
