"""Secret files as people save them, and the two ways to prove one."""

import pytest

from bus.gateway.credentials import Secrets, SecretsFolder, Signing
from bus.gateway.refusal import Refusal
from bus.model.errors import UserError
from tests.gateway.sending import SECRET, signed


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (b"one", {"one"}),
        (b"one\n", {"one"}),
        (b"\xef\xbb\xbfone\r\n", {"one"}),
        (b" one \r\n\r\ntwo words\n", {"one", "two words"}),
        (b"", set()),
        (b"\xef\xbb\xbf \r\n", set()),
    ],
)
def test_each_line_is_a_secret(tmp_path, content, found):
    (tmp_path / "web.in").write_bytes(content)
    assert set(SecretsFolder(str(tmp_path)).read("web/in").texts) == found


def test_a_mounted_secret_is_followed_when_the_kubelet_swaps_it(tmp_path):
    for version in ("one", "two"):
        (tmp_path / f"..{version}").mkdir()
        (tmp_path / f"..{version}" / "web.in").write_text(version)
    (tmp_path / "..data").symlink_to("..one")
    for name in ("web.in", "web.gone"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    (tmp_path / "web.in.txt").write_text("misnamed")
    folder = SecretsFolder(str(tmp_path))
    assert (folder.hooks_at_start(), folder.read("web/in").texts) == (["web/in"], ["one"])
    (tmp_path / "..data_tmp").symlink_to("..two")
    (tmp_path / "..data_tmp").rename(tmp_path / "..data")
    assert (folder.read("web/in").texts, folder.read("web/gone").texts) == (["two"], [])


def test_an_unreadable_file_is_our_fault(tmp_path):
    (tmp_path / "web.in").write_text(SECRET, "utf-16")
    with pytest.raises(Refusal) as refused:
        SecretsFolder(str(tmp_path)).read("web/in")
    assert (refused.value.status, refused.value.detail) == (503, f"{tmp_path}/web.in is not UTF-8 text")


def test_the_folder_must_exist(tmp_path):
    for path, cause in (("", "is not set"), (str(tmp_path / "absent"), "No such file")):
        with pytest.raises(UserError, match=cause):
            SecretsFolder(path)


def test_a_token_must_be_one_of_the_secrets():
    secrets = Secrets([SECRET, "pâté"])
    assert all(map(secrets.accept_token, [f"Bearer {SECRET}", f"bearer  {SECRET}", "Bearer pâté"]))
    wrong = ["", "Bearer", "Bearer ", SECRET, f"Basic {SECRET}", f"Bearer {SECRET[:-1]}", "Bearer \udcff"]
    assert not any(map(secrets.accept_token, wrong))
    assert not Secrets().accept_token("Bearer ")


def accepts(secrets, signature, body):
    signing = Signing(secrets)
    signing.add(body)
    return signing.gives(signature)


def test_a_signature_is_githubs():
    # The example in GitHub's "Validating webhook deliveries".
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    secrets = Secrets([SECRET, "It's a Secret to Everybody"])
    assert accepts(secrets, signature, b"Hello, World!")
    assert not accepts(secrets, signature, b"Hello, World!\n")
    assert not any(accepts(secrets, each, b"Hello, World!") for each in ("", "sha256=", signature[7:]))
    assert not accepts(Secrets(), *signed(b"{}", "").values(), b"{}")
