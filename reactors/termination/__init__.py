"""A finished Tekton TaskRun has no running step and no live pod."""
