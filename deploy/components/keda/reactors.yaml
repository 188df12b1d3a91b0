# Delete the entry of a reactor that you left out: KEDA refuses a missing target.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: kubereactor-validation, namespace: kubereactor}
spec:
  scaleTargetRef: {name: kubereactor-validation}
  triggers:
    - type: metrics-api
      metadata:
        url: http://kubereactor-bridge.kubereactor.svc:9464/due/validation
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: kubereactor-recycling, namespace: kubereactor}
spec:
  scaleTargetRef: {name: kubereactor-recycling}
  triggers:
    - type: metrics-api
      metadata:
        url: http://kubereactor-bridge.kubereactor.svc:9464/due/recycling
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: kubereactor-termination, namespace: kubereactor}
spec:
  scaleTargetRef: {name: kubereactor-termination}
  triggers:
    - type: metrics-api
      metadata:
        url: http://kubereactor-bridge.kubereactor.svc:9464/due/termination
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: kubereactor-reporting, namespace: kubereactor}
spec:
  scaleTargetRef: {name: kubereactor-reporting}
  triggers:
    - type: metrics-api
      metadata:
        url: http://kubereactor-bridge.kubereactor.svc:9464/due/reporting
