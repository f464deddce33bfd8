# Helm values with two tests that report figures. Neither image has been run by this project.
health:
  tests:
    # nvbandwidth exits with 0 on a slow link, so the slowest GPU's bandwidth in GB/s is compared with other nodes'.
    - name: nvbandwidth
      when: [Join, Repair]
      every: 168h
      timeout: 15m
      container:
        image: ghcr.io/nvidia/k8s-samples:nvbandwidth-v0.7-8d103163
        command:
          - bash
          - -c
          - |
            set -euo pipefail
            nvbandwidth -t host_to_device_memcpy_ce | tee /tmp/out
            # The row for CPU 0 has a column for each GPU.
            awk '/memcpy CE CPU/ { seen = 1 }
                 seen && $1 == "0" && $2 ~ /[.]/ { low = $2; for (i = 3; i <= NF; i++) if ($i < low) low = $i }
                 END { if (low == "") exit 1; printf "{\"hostToDevice\": %s}", low > "/dev/termination-log" }' /tmp/out
    # An all-reduce over the node's GPUs. It fails on wrong values, and reports the bus bandwidth in GB/s.
    - name: nccl
      when: [Join, Upgrade, Repair, Maintenance]
      timeout: 15m
      container:
        image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.27.6-1-7c12c62
        command:
          - bash
          - -c
          - |
            set -euo pipefail
            /opt/nccl_tests/build/all_reduce_perf -b 1G -e 1G -g "$(nvidia-smi -L | wc -l)" | tee /tmp/out
            awk '/Avg bus bandwidth/ { printf "{\"busBandwidth\": %s}", $NF > "/dev/termination-log" }' /tmp/out
