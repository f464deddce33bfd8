#!/bin/sh
echo "waiting for the container toolkit to pass validation"
until [ -f /run/nvidia/validations/toolkit-ready ]; do sleep 1; done
