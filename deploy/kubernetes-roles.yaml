# The least rights that envbuild needs. Bind only the roles that a user needs: see docs/kubernetes.md.
#   kubectl apply --namespace NAMESPACE -f kubernetes-roles.yaml

# test, accept, run and render. Give checks a namespace of their own: these rights cover all of its Jobs and pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: envbuild-checks
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, deletecollection]}
  # The probes' files. Each belongs to its Job, and goes with it.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  # Deleting is for pods that a dead node would otherwise keep for ever.
  - {apiGroups: [""], resources: [pods], verbs: [list, deletecollection]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Some reasons why a pod does not start are only there.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Only for accept and --nodes, which tell a waiting pod what to do next, and for testinfra checks.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # Only for testinfra checks, which go through kubectl.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
# test --each-node. It also lets a request for more cards than any node has end at once.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: envbuild-nodes
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
# status and rollout. A RoleBinding gives it for one namespace, and a ClusterRoleBinding for all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: envbuild-rollout
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  # status and --dry-run need no `patch`.
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list, patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, patch]}
