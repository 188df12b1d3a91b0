"""Private. Reads manifests as people save them, giving the data that kubectl would send.

Begin with `reader`. `writer` goes the other way.
"""

from bus.files.documents import Document, Problem, Value
from bus.files.reader import manifests_in, read_bytes, read_json, read_paths, read_value, read_values

__all__ = [
    "Document",
    "Problem",
    "Value",
    "manifests_in",
    "read_bytes",
    "read_json",
    "read_paths",
    "read_value",
    "read_values",
]
