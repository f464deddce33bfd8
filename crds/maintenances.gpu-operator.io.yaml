# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenances.gpu-operator.io
spec:
  group: gpu-operator.io
  names:
    kind: Maintenance
    plural: maintenances
    singular: maintenance
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.state
      name: Status
      type: string
    - jsonPath: .status.done
      name: Done
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Has GPU nodes drained through the queue, to be rebooted, to run a container, or to be held for a person.
        properties:
          spec:
            description: Which nodes are to be drained, and what for.
            properties:
              action:
                description: "`Reboot`; `Run`, which runs `container`; `Test`, which runs all of `health.tests`; or `Hold`, which keeps the nodes empty until the resource is deleted."
                enum:
                - Hold
                - Reboot
                - Run
                - Test
                type: string
                x-kubernetes-validations:
                - message: it cannot be changed; make another Maintenance
                  rule: self == oldSelf
              container:
                description: "For `Run`: it runs privileged, in the host's process namespace and with the host's files at `/host`. Exit code 0 passes."
                properties:
                  args:
                    description: Further arguments, in place of the image's.
                    items:
                      type: string
                    type: array
                  command:
                    description: The program and its arguments, in place of the image's entry point.
                    items:
                      type: string
                    type: array
                  env:
                    description: Its environment, besides `NODE_NAME`.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          type: string
                        value:
                          description: The variable's value.
                          type: string
                        valueFrom:
                          description: Its source instead, as in a pod.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                    type: array
                  image:
                    description: The image's whole reference.
                    type: string
                  imagePullSecrets:
                    description: The Secrets in the operator's namespace that the pull needs.
                    items:
                      type: string
                    type: array
                required:
                - image
                type: object
              nodeSelector:
                additionalProperties:
                  nullable: true
                  type: string
                description: The labels of the GPU nodes. All actions but `Hold` leave out the nodes that join after the work was due.
                nullable: true
                type: object
              nodes:
                description: The names of the GPU nodes. Give this or `nodeSelector`.
                items:
                  type: string
                maxItems: 5000
                type: array
              notBefore:
                description: No node starts before this time, such as `2027-01-05T09:00:00Z`.
                type: string
              reason:
                description: Why, for the jobs' owners and for the history.
                maxLength: 200
                type: string
              reboot:
                description: "For `Run`: reboots the node once the container has passed."
                type: boolean
              timeout:
                description: "For `Run`: how long the container may take; `1h` when unset."
                type: string
            required:
            - action
            type: object
          status:
            description: How far the work has come.
            properties:
              conditions:
                description: "`Ready` (every node is held and empty, or done), `Complete` and `Stalled` (someone must act)."
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause in full.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      description: The condition's name.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              done:
                description: Nodes that are done, or for `Hold` are held and empty.
                format: int32
                type: integer
              doneNodes:
                description: Those of `spec.nodes` that are done, and so stay done if they register again. A `Hold` has none.
                items:
                  type: string
                type: array
              failed:
                description: Nodes on which the work has failed.
                format: int32
                type: integer
              inProgress:
                description: Nodes that are being drained, changed or verified.
                format: int32
                type: integer
              nodes:
                description: The nodes that are not done, failed ones first; at most 20.
                items:
                  properties:
                    message:
                      description: What it waits for, or why it has failed.
                      type: string
                    name:
                      description: The node's name.
                      type: string
                    state:
                      description: Where it stands.
                      enum:
                      - Failed
                      - Blocked
                      - InProgress
                      - Waiting
                      - Done
                      type: string
                    uid:
                      description: The UID of its Node, once the work has begun.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The `metadata.generation` that this status is about.
                format: int64
                type: integer
              rememberedNodes:
                description: What is kept of the nodes on which the work is under way, in case their Nodes are deleted and register again.
                items:
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: Its annotations that have the count of its GPUs.
                      type: object
                    name:
                      description: The node's name.
                      type: string
                    since:
                      description: Since when it has taken no jobs, in Unix seconds.
                      format: int64
                      type: integer
                    uid:
                      description: The UID of its Node.
                      type: string
                  type: object
                type: array
              state:
                description: "`Scheduled`, `InProgress`, `Held`, `Complete` or `Stalled`."
                type: string
              waiting:
                description: Nodes that have not started.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
