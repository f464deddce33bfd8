#!/bin/sh
# The validator renames this file into place once a driver works. It holds shell assignments that say where the
# driver is, and they must win over the pod's own environment.
driver_facts=/run/nvidia/validations/driver-ready
echo "waiting for a driver to pass validation"
until [ -f "$driver_facts" ]; do sleep 1; done
set -a
# shellcheck source=/dev/null
. "$driver_facts"
set +a
