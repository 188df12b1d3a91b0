# `honcho start` runs these against KUBECONFIG and NATS_URL.
# The reactors that delete things only report, until KUBEREACTOR_ARM_<REACTOR>=true.
# With KUBEREACTOR_LISTEN=HOST:PORT, the bridge listens there and the reactors on the next five ports.
bridge: kubereactor bridge
validation: KUBEREACTOR_LISTEN=${KUBEREACTOR_LISTEN:+${KUBEREACTOR_LISTEN%:*}:$((${KUBEREACTOR_LISTEN##*:} + 1))} kubereactor run validation
recycling: KUBEREACTOR_LISTEN=${KUBEREACTOR_LISTEN:+${KUBEREACTOR_LISTEN%:*}:$((${KUBEREACTOR_LISTEN##*:} + 2))} kubereactor run recycling $(test "$KUBEREACTOR_ARM_RECYCLING" = true || echo --dry-run)
termination: KUBEREACTOR_LISTEN=${KUBEREACTOR_LISTEN:+${KUBEREACTOR_LISTEN%:*}:$((${KUBEREACTOR_LISTEN##*:} + 3))} kubereactor run termination $(test "$KUBEREACTOR_ARM_TERMINATION" = true || echo --dry-run)
registration: KUBEREACTOR_LISTEN=${KUBEREACTOR_LISTEN:+${KUBEREACTOR_LISTEN%:*}:$((${KUBEREACTOR_LISTEN##*:} + 4))} kubereactor run registration
reporting: KUBEREACTOR_LISTEN=${KUBEREACTOR_LISTEN:+${KUBEREACTOR_LISTEN%:*}:$((${KUBEREACTOR_LISTEN##*:} + 5))} kubereactor run reporting
