# A failed TaskRun, for examples/failure_webhook.py. It ends in the future, so that it is newer than any install.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  name: build
  namespace: default
status:
  completionTime: "2100-01-01T00:00:00Z"
  conditions:
    - {type: Succeeded, status: "False", message: step test exited with code 1}
