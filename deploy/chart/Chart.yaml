apiVersion: v2
name: plangate
description: Plans pull requests with OpenTofu or Terraform, gates the risky ones, and applies the saved plan after the merge.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
