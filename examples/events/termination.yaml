# A TaskRun whose first step was killed for memory, and its pod, which lives on.
# The termination reactor would close step `publish` as Skipped and stop the pod, keeping its logs.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  name: release
  namespace: default
  uid: 5b0f6c1e-7a52-4d38-9c44-0e6f3a8d2b71
status:
  conditions:
    - {type: Succeeded, status: "False", reason: StepOOM}
  podName: release-pod
  startTime: "2025-01-01T10:00:00Z"
  completionTime: "2025-01-01T10:05:00Z"
  steps:
    - name: build
      container: step-build
      terminated: {exitCode: 137, reason: OOMKilled}
    - name: publish
      container: step-publish
      running: {startedAt: "2025-01-01T10:00:05Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: release-pod
  namespace: default
  labels:
    tekton.dev/taskRun: release
  ownerReferences:
    - {apiVersion: tekton.dev/v1, kind: TaskRun, name: release, uid: 5b0f6c1e-7a52-4d38-9c44-0e6f3a8d2b71}
spec:
  containers:
    - {name: step-build, image: example/tool:1}
    - {name: step-publish, image: example/tool:1}
status:
  phase: Running
  startTime: "2025-01-01T10:00:00Z"
