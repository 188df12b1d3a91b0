"""Private. Reaches an install from outside its cluster, with only a kubeconfig: `kubereactor --context NAME`.

Begin with `context`.
"""
