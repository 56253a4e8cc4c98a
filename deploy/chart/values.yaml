# Required: an image built from deploy/Containerfile. The service and its Jobs both run it.
image: ""
imagePullSecrets: []
# Required: the repositories to serve, such as acme/infra,acme/*
repos: ""
# A Secret of yours in this namespace, whose keys become the service's variables. It must have
# PLANGATE_DATABASE_URL and PLANGATE_SEAL_KEY. Add the forge's credentials and the webhook's secret.
secret: plangate
# Other variables of `plangate serve`, such as PLANGATE_PUBLIC_URL or PLANGATE_MAX_RUNS.
settings: {}
# The contents of --server-config.
serverConfig: {}
# Files beside it, such as its policies, by name.
files: {}

replicas: 2
# kubernetes, or local to run plans and applies in the service's own pods.
executor: kubernetes
# An apply that takes longer is interrupted. A pod of the service gets this long to stop, and five minutes more.
applyTimeoutMinutes: 120

resources:
  requests: { cpu: 100m, memory: 256Mi }
nodeSelector: {}
tolerations: []
# Mounted in the service and in every Job, such as a provider mirror.
volumes: []
volumeMounts: []

jobs:
  # Jobs have a namespace of their own, since whoever makes a Job can mount any Secret beside it.
  # The default is the release's namespace with -jobs added.
  namespace: ""
  createNamespace: true
  # The service accounts to make, each with its annotations. Bind them to your cloud's roles.
  # These two are for stacks whose credentials name no `service_account`.
  accounts:
    plangate-plan: {}
    plangate-apply: {}
  # The variables that workload identity gives a pod, which are handed on to the engine.
  passEnv:
    - AWS_ROLE_ARN
    - AWS_WEB_IDENTITY_TOKEN_FILE
    - AWS_CONTAINER_*
    - AWS_STS_REGIONAL_ENDPOINTS
    - AWS_REGION
    - AWS_DEFAULT_REGION
    - AZURE_CLIENT_ID
    - AZURE_TENANT_ID
    - AZURE_FEDERATED_TOKEN_FILE
    - AZURE_AUTHORITY_HOST
  labels: {}
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { memory: 4Gi }
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: true
  # Who may reach the service besides its Jobs, as a policy's `from`. Empty is anyone.
  from: []
  # Jobs reach the service, DNS and the internet, but not these.
  jobsExcept: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16, 168.63.129.16/32]
  # More `egress` rules for Jobs, such as for a private backend or a metadata server that gives workload identity.
  jobsEgress: []
