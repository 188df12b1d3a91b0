# An Armada pod that ran out of memory. The reporting reactor would emit a FAILED report for its run.
apiVersion: v1
kind: Pod
metadata:
  name: armada-01jc0train0000000000000000-0
  namespace: default
  labels:
    armada_job_id: 01jc0train0000000000000000
    armada_job_run_id: 7d1c5a52-93be-4f0e-8a41-6b2f0c9e3d17
    armada_queue_id: research
  annotations:
    armada_jobset_id: nightly
spec:
  nodeName: node-a
  restartPolicy: Never
  containers:
    - name: main
      image: example/train:1
status:
  phase: Failed
  containerStatuses:
    - name: main
      state:
        terminated: {exitCode: 137, reason: OOMKilled}
