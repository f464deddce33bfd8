{{/* This chart has only its CRD and values, but `helm lint --strict` wants this directory. */}}
