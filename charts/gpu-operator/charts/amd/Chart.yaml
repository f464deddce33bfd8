apiVersion: v2
name: amd
description: The DeviceConfig CRD and its defaults. In a chart of their own, the first is installed only with amd.enabled, and the others outlast --reuse-values.
version: 0.1.0
