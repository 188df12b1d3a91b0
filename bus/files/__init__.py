"""Private. Reads manifests as people save them, giving the data that kubectl would send.

Begin with `reader`. `writer` goes the other way.
"""

from bus.files.documents import Document, Problem
from bus.files.reader import read_bytes, read_paths, read_value

__all__ = ["Document", "Problem", "read_bytes", "read_paths", "read_value"]
