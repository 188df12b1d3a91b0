"""The image of the project that `kubereactor init --package` writes."""

import tempfile
from pathlib import Path

from bus.dev import scaffold
from tests.deploy.image import Buildah, build_folder

IMAGE = "example/greeter:0.1.0"
_KEPT = 2


def image(product):
    """Builds on the product's archive, whose name changes with the project's template too."""
    archive = product.parent / "package" / product.name
    archive.parent.mkdir(exist_ok=True)
    if not archive.exists():
        print(f"Building {IMAGE} ...", flush=True)
        with tempfile.TemporaryDirectory(prefix="kubereactor-image-") as scratch:
            buildah, project = Buildah(Path(scratch)), scaffold.write_package("greeter", Path(scratch))
            base = buildah("pull", "--quiet", f"docker-archive:{product}")
            # With this flag, the one build also runs the project's tests, as its workflow does.
            flags = ["--build-arg", f"KUBEREACTOR_IMAGE={base}", "--skip-unused-stages=false"]
            build_folder(buildah, project, *flags, "--tag", "localhost/greeter")
            unfinished = archive.with_suffix(".part")
            unfinished.unlink(missing_ok=True)
            buildah("push", "--quiet", "localhost/greeter", f"docker-archive:{unfinished}:{IMAGE}")
            unfinished.rename(archive)
    archive.touch()
    for stale in sorted(archive.parent.glob("*.tar"), key=lambda each: each.stat().st_mtime)[:-_KEPT]:
        stale.unlink()
    return archive
