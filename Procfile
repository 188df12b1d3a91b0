# `honcho start` runs these against KUBECONFIG and NATS_URL.
# The reactors that delete things only report, until KUBEREACTOR_ARM_<REACTOR>=true.
bridge: kubereactor bridge
validation: kubereactor run validation
recycling: kubereactor run recycling $(test "$KUBEREACTOR_ARM_RECYCLING" = true || echo --dry-run)
termination: kubereactor run termination $(test "$KUBEREACTOR_ARM_TERMINATION" = true || echo --dry-run)
registration: kubereactor run registration
reporting: kubereactor run reporting
