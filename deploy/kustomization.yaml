# kubectl apply -k deploy && deploy/create-secrets
# docs/guides/install.md explains each line.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - name: kubereactor
    newName: kubereactor # where you pushed the image
    newTag: 0.1.0

resources:
  - core
  # Remove the reactors that you do not want.
  - reactors/validation
  - reactors/recycling
  - reactors/termination
  - reactors/reporting
  # Its role lies in the namespace `kubeflow`, which must exist.
  # - reactors/registration

components:
  # Takes webhooks. It comes first, so that the components below reach it. NATS waits until create-secrets has run again.
  # - components/gateway
  # These two reactors delete things, and only report until you enable one line for each: approve asks you first, arm does not.
  # - components/approve-recycling
  # - components/approve-termination
  # - components/arm-recycling
  # - components/arm-termination
  # - components/nats-cluster
  # - components/own-nats
  # - components/namespaces
  # - components/gke-registration
  # - components/tracing
  # - components/keda
