"""The grammar of image references. The API server admits any text, but the kubelet never pulls it."""

import re
from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.place import Place

_HOST_PART = r"[a-zA-Z0-9]++(?:-++[a-zA-Z0-9]++)*+"
_REGISTRY = re.compile(rf"(?:{_HOST_PART}(?:\.{_HOST_PART})*+|\[[a-fA-F0-9:]++\])(?::[0-9]++)?")
_PATH = re.compile(r"[a-z0-9]++(?:(?:__|[._/]|-++)[a-z0-9]++)*+")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_LONGEST_PATH = 255


def image_reference(image: Place) -> Iterator[Finding]:
    """Never quotes the reference, which may hold a password."""
    if image.text and (mistake := _mistake(image.text)):
        yield image.error(mistake)


def _mistake(reference: str) -> str | None:
    if formats.is_template(reference):
        return formats.TEMPLATE
    if reference.split() != [reference]:
        return "holds white space; remove it"
    if "://" in reference:
        return "is not a URL; remove the scheme"
    if "<" in reference or "$" in reference:
        return "holds a placeholder, and nothing expands one in an image; write the reference out"
    name, has_digest, digest = reference.partition("@")
    if has_digest and not _DIGEST.fullmatch(digest):
        return "has a malformed digest; after `@`, write sha256: and 64 lower-case hex digits"
    if ":" in name.rpartition("/")[2]:
        name, _, tag = name.rpartition(":")
        if not _TAG.fullmatch(tag):
            return "has a malformed tag; after `:`, use 1 to 128 letters, digits, `_`, and inner `.` or `-`"
    first, slash, rest = name.partition("/")
    names_registry = first == "localhost" or "." in first or ":" in first or first != first.lower()
    path = rest if slash and names_registry and _REGISTRY.fullmatch(first) else name
    if not _PATH.fullmatch(path):
        if _PATH.fullmatch(path.lower()):
            return "has capitals in its repository; use lower case"
        return "is not an image reference; write [registry[:port]/]repository[:tag][@digest]"
    if len(path if slash else f"library/{path}") > _LONGEST_PATH:
        return f"has a repository of more than {_LONGEST_PATH} characters; shorten it"
    if re.fullmatch(r"[0-9a-f]{64}", reference):
        return "is an image's id; name its repository"
    return None
