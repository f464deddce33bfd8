{{/*
Refuses a key that is a near miss of a real one, whatever its value, since the default that stays in force may be the
opposite of what was meant. Any other unknown key is only named, so that values for another release of NVIDIA's chart pass.
*/}}
{{- define "gpu-operator.own.checkSpelling" -}}
{{- range list "deviceConfig" "controllerManager" "installdefaultNFDRule" }}
  {{- if hasKey $.Values . }}
    {{- fail (printf "%s is a value of AMD's chart: convert the file with `kubectl gpu values --from-amd FILE`" .) }}
  {{- end }}
{{- end }}
{{- $schema := dict }}
{{- include "gpu-operator.own.valuesSchema" (list . $schema) }}
{{- $values := toJson .Values | fromJson }}
{{- /* A wrapper's condition. With `false` that would have left the chart out, so then it is a block's, badly indented. */}}
{{- if $values.enabled }}{{ $_ := unset $values "enabled" }}{{ end }}
{{- $allowed := concat (include "gpu-operator.own.retiredValues" . | fromJsonArray) ($values.ignoredValues | default list) }}
{{- $misses := dict }}
{{- include "gpu-operator.own.findMisses" (dict "value" $values "schema" $schema "prefix" "" "allowed" $allowed "misses" $misses) }}
{{- $lines := list }}
{{- range $path, $fix := $misses }}
  {{- $lines = append $lines (printf "the Helm value %s does not exist; %s" $path $fix) }}
{{- end }}
{{- with $lines }}
  {{- fail (printf "correct these keys, or list their paths in the value ignoredValues:\n%s" (join "\n" .)) }}
{{- end }}
{{- end }}

{{/* The values that some release of NVIDIA's chart had, and that have no effect here. As JSON. */}}
{{- define "gpu-operator.own.retiredValues" -}}
{{- $paths := list
  "dcgmPodExporter" "fullnameOverride" "image" "imagePullSecrets" "nvidia" "replicaCount"
  "driver.affinity" "driver.repoConfig.destinationDir" "driver.rollingUpdate" "driver.use_ocp_driver_toolkit"
  "gfd.discoveryIntervalSeconds" "gfd.migStrategy"
  "operator.clusterversion" "operator.defaultGPUMode" "operator.deployGFD" "operator.migStrategy" "operator.tag" "operator.validator"
}}
{{- range $block := list "dcgm" "dcgmExporter" "devicePlugin" "driver" "gfd" "migManager" "nodeStatusExporter" "toolkit" "validator" }}
  {{- range list "nodeSelector" "podSecurityContext" "priorityClassName" "securityContext" }}
    {{- $paths = append $paths (print $block "." .) }}
  {{- end }}
{{- end }}
{{- toJson $paths }}
{{- end }}

{{/* Fills a mapping with the schema of all values: the resources' fields and the chart's own. Takes the chart and the mapping. */}}
{{- define "gpu-operator.own.valuesSchema" -}}
{{- $root := first . }}
{{- $fieldsOf := dict }}
{{- range $kind, $crd := dict
  "policy" ($root.Files.Get "crds/clusterpolicies.nvidia.com.yaml")
  "cluster" ($root.Files.Get "crds/gpuclusters.nvidia.com.yaml")
  "driver" (and (($root.Values.driver).nvidiaDriverCRD).enabled ($root.Files.Get "crds/nvidiadrivers.nvidia.com.yaml"))
  "amd" (and $root.Subcharts.amd ($root.Subcharts.amd.Files.Get "crds/deviceconfigs.amd.com.yaml"))
}}
  {{- if $crd }}{{ $_ := set $fieldsOf $kind (first (fromYaml $crd).spec.versions).schema.openAPIV3Schema.properties.spec.properties }}{{ end }}
{{- end }}
{{- $top := $fieldsOf.policy }}
{{- $_ := set (last .) "properties" $top }}
{{- $_ = set $top "draDriver" $fieldsOf.cluster.draDriver }}
{{- range $name, $field := $fieldsOf.driver | default dict }}
  {{- if not (or (hasKey $top.driver.properties $name) (has $name (list "gds" "gdrcopy" "driverType"))) }}
    {{- $_ := set $top.driver.properties $name $field }}
  {{- end }}
{{- end }}
{{- with $top.driver.properties.upgradePolicy.properties }}{{ $_ := set . "gpuPodDeletion" .podDeletion }}{{ end }}
{{- range list $top $top.nodePools.items.properties }}
  {{- range list .devicePlugin .dcgmExporter .migManager }}
    {{- $_ := set (set .properties.config.properties "create" dict) "data" dict }}
  {{- end }}
{{- end }}
{{- range $path, $names := include "gpu-operator.own.ownValues" . | fromJson }}
  {{- $fields := $top }}
  {{- range splitList "." $path | compact }}
    {{- if not (get $fields . | default dict).properties }}{{ $_ := set $fields . (dict "properties" dict) }}{{ end }}
    {{- $fields = (get $fields .).properties }}
  {{- end }}
  {{- range $names }}
    {{- if not (hasKey $fields .) }}{{ $_ := set $fields . dict }}{{ end }}
  {{- end }}
{{- end }}
{{- $_ = unset $top "enabled" }}
{{- $_ = set $top.amd.properties "deviceConfig" (dict "properties" $fieldsOf.amd) }}
{{- /* The subchart's other values are those of AMD's chart, which has no list of them. */}}
{{- $_ = set $top "kmm" (dict "properties" (dict "enabled" dict) "isPartial" true) }}
{{- end }}

{{/*
Puts the near misses in the mapping `value` into `misses`, each with its fix. Takes the mapping's `schema`, the `prefix` of
its keys' paths, the `allowed` paths, and unless it is the top one, its `parent`, which has a schema and a prefix too.
*/}}
{{- define "gpu-operator.own.findMisses" -}}
{{- $here := pick . "schema" "prefix" }}
{{- range $key, $value := .value }}
  {{- $path := print $.prefix $key }}
  {{- $field := get $.schema.properties $key | default dict }}
  {{- if not (hasKey $.schema.properties $key) }}
    {{- /* Keys such as x-common hold YAML's anchors. */}}
    {{- if not (or (has $path $.allowed) (regexMatch "^(x-|[_.])" $key) (ge (len $.misses) 20)) }}
      {{- with include "gpu-operator.own.fixOf" (list $ $key $value) }}{{ $_ := set $.misses $path . }}{{ end }}
    {{- end }}
  {{- else if and (eq (toString $field.type) "array") (kindIs "map" $value) $value }}
    {{- fail (printf "the Helm value %s must be a list: start each of its entries with a dash" $path) }}
  {{- else if and $field.properties (kindIs "map" $value) }}
    {{- include "gpu-operator.own.findMisses" (dict "value" $value "schema" $field "prefix" (print $path ".") "parent" $here "allowed" $.allowed "misses" $.misses) }}
  {{- else if and ($field.items).properties (kindIs "slice" $value) }}
    {{- range $index, $item := $value }}
      {{- if kindIs "map" $item }}
        {{- include "gpu-operator.own.findMisses" (dict "value" $item "schema" $field.items "prefix" (printf "%s[%d]." $path $index) "parent" $here "allowed" $.allowed "misses" $.misses) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What an unknown key was likely meant to be, or nothing. Takes the argument of findMisses, the key and its value. */}}
{{- define "gpu-operator.own.fixOf" -}}
{{- $in := index . 0 }}
{{- $key := index . 1 }}
{{- $value := index . 2 }}
{{- $fields := $in.schema.properties }}
{{- $likely := list }}
{{- with include "gpu-operator.own.closestName" (list $key (keys $fields | sortAlpha)) }}
  {{- $likely = list (print $in.prefix .) }}
{{- end }}
{{- $wrapsBlock := false }}
{{- if not (or $likely $in.schema.isPartial) }}
  {{- /* A key that is indented one level too far, or one too little. */}}
  {{- if and $in.parent (hasKey $in.parent.schema.properties $key) }}{{ $likely = list (print $in.parent.prefix $key) }}{{ end }}
  {{- range $name, $field := $fields }}
    {{- if hasKey ($field.properties | default dict) $key }}{{ $likely = append $likely (print $in.prefix $name "." $key) }}{{ end }}
    {{- if and $field.properties (kindIs "map" $value) (hasKey $value $name) }}{{ $wrapsBlock = true }}{{ end }}
  {{- end }}
{{- end }}
{{- if and (contains "." $key) (hasKey $fields (splitList "." $key | first)) }}write its parts as nested keys, since dots part them only in --set
{{- else if gt (len $likely) 3 }}did you mean {{ join ", " (slice $likely 0 3) }}, or another block's {{ $key }}?
{{- else if $likely }}did you mean {{ join " or " $likely }}?
{{- else if $wrapsBlock }}move what it holds up one level
{{- else if and (regexMatch "^nodePools\\[[0-9]+\\]\\.$" $in.prefix) (not $in.value.nodeSelector) }}did you mean {{ $in.prefix }}nodeSelector? Without one, the pool selects every node
{{- else if and (eq $in.prefix "amd.deviceConfig.") (not $in.value.selector) }}did you mean {{ $in.prefix }}selector? Without one, every node with AMD's GPUs is selected
{{- end }}
{{- end }}

{{/* The name that a key is nearest to, if any is near: one edit away, or two from eight letters on. Takes the key and the names. */}}
{{- define "gpu-operator.own.closestName" -}}
{{- $written := regexReplaceAll "[-_ ]" (first . | lower) "" }}
{{- $synonyms := dict
  "disable" "enabled" "disabled" "enabled" "tag" "version" "pools" "nodePools" "selector" "nodeSelector" "nodeselector" "selector"
}}
{{- $closest := has (get $synonyms $written) (last .) | ternary (get $synonyms $written) "" }}
{{- $most := lt (len $written) 8 | ternary 1 2 }}
{{- range last . }}
  {{- $name := lower . | replace "_" "" | replace "-" "" }}
  {{- /* Lengths and letters rule most names out, and cost far less to compare. */}}
  {{- $gap := sub (len $name) (len $written) }}
  {{- if and (le (max $gap (sub 0 $gap)) $most) (le (regexReplaceAll (print "[" $name "]") $written "" | len) $most) }}
    {{- $distance := include "gpu-operator.own.editDistance" (list $written $name) | atoi }}
    {{- if le $distance $most }}
      {{- $closest = . }}
      {{- $most = sub $distance 1 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $closest }}
{{- end }}

{{/* How many letters must be added, dropped, replaced or swapped with a neighbour to turn one of two words into the other. */}}
{{- define "gpu-operator.own.editDistance" -}}
{{- $a := splitList "" (first .) }}
{{- $b := splitList "" (last .) }}
{{- $beforeLast := list }}
{{- $last := until (len $b | add1 | int) }}
{{- range $i, $letter := $a }}
  {{- $row := list (add1 $i) }}
  {{- range $j, $other := $b }}
    {{- $cost := min (add1 (last $row)) (add1 (index $last (add1 $j))) (add (index $last $j) (eq $letter $other | ternary 0 1)) }}
    {{- if and $i $j (eq $letter (index $b (sub $j 1))) (eq $other (index $a (sub $i 1))) }}
      {{- $cost = min $cost (add1 (index $beforeLast (sub $j 1))) }}
    {{- end }}
    {{- $row = append $row $cost }}
  {{- end }}
  {{- $beforeLast = $last }}
  {{- $last = $row }}
{{- end }}
{{- last $last }}
{{- end }}

{{/* Refuses a selector that would select every node by accident. One that is left out, or is `{}`, does so on purpose. */}}
{{- define "gpu-operator.own.checkSelectors" -}}
{{- $selectors := dict }}
{{- $pools := kindIs "slice" .Values.nodePools | ternary .Values.nodePools list }}
{{- range $index, $pool := $pools }}
  {{- if not (kindIs "map" $pool) }}
    {{- fail (printf "the Helm value nodePools[%d] must be a mapping, such as {name: inference, nodeSelector: {pool: inference}}" $index) }}
  {{- else if hasKey $pool "nodeSelector" }}
    {{- $_ := set $selectors (printf "nodePools[%d].nodeSelector" $index) $pool.nodeSelector }}
  {{- end }}
  {{- if and (not $pool.nodeSelector) (lt (add1 $index) (len $pools)) }}
    {{- fail (printf "the Helm value nodePools[%d] has no nodeSelector, so the pools after it would get no node: give it one, or put it last" $index) }}
  {{- end }}
{{- end }}
{{- with ((.Values.amd).deviceConfig).selector }}{{ $_ := set $selectors "amd.deviceConfig.selector" . }}{{ end }}
{{- with (((.Values.driver).upgradePolicy).canary).nodeSelector }}{{ $_ := set $selectors "driver.upgradePolicy.canary.nodeSelector" . }}{{ end }}
{{- range $path, $selector := $selectors }}
  {{- if not (kindIs "map" $selector) }}
    {{- fail (printf "the Helm value %s is %s: give it labels such as {pool: inference}, or {} for every node" $path (toJson $selector)) }}
  {{- end }}
  {{- if and $selector (eq (values $selector | uniq | toJson) "[null]") }}
    {{- fail (printf "the Helm value %s has only labels without a value, and would be dropped: give each a value, which may be \"\"" $path) }}
  {{- end }}
{{- end }}
{{- end }}
