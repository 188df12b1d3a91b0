"""Private. Makes a CustomResourceDefinition from pydantic models. Begin with `definitions`."""
