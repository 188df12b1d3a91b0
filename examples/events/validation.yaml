# A TFJob whose container name is misspelt. The validation reactor would flag it.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: mnist
  namespace: default
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      template:
        spec:
          containers:
            - name: tensorlow
              image: example/mnist:1
