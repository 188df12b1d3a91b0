"""Each kind of volume."""

import re
from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.checks import (
    Check,
    at_most,
    between,
    dns_label,
    each,
    filled,
    inside,
    is_given,
    no_parent,
    one_field,
    one_of,
    refuse,
    required,
    rule,
    spelt,
    subdomain,
    unique,
)
from reactors.validation.images import image_reference
from reactors.validation.place import Place
from reactors.validation.pod import downward
from reactors.validation.pod.containers import pull_policy
from reactors.validation.typecheck import pod_tables

_CERTIFICATE_PATHS = ("credentialBundlePath", "keyPath", "certificateChainPath")
_PROJECTED_PATHS = (
    "secret.items.*.path",
    "configMap.items.*.path",
    "downwardAPI.items.*.path",
    "clusterTrustBundle.path",
    *(f"podCertificate.{field}" for field in _CERTIFICATE_PATHS),
)

_named = rule(name=required())
_byte = between(0, 255)
_file = rule(inside, spelt(r"(?!\.\.).*", "names that start with `..` are reserved"))
_iscsi_name = spelt(
    r"iqn\.[0-9]{4}-[0-9]{2}\.[-.a-zA-Z0-9]++:[^,;*&$|\s]++|eui.[a-zA-Z0-9]{16}|naa.[a-zA-Z0-9]{32}",
    "use a name such as iqn.2001-04.com.example:disk, or one that starts with eui. or naa.",
)
_signer = spelt(
    lambda name: (
        (parts := re.fullmatch(r"([^/]+\.[^/.]++)/([^/]++)", name[:572]))
        and len(name) <= 571
        and len(parts[1]) <= 253
        and all(map(formats.is_dns_label, parts[1].split(".")))
        and all(map(formats.is_subdomain, parts[2].split(".")))
    ),
    "use a name such as example.com/signer",
    quoted=True,
)


def _mode(mode: Place) -> Iterator[Finding]:
    if mode.integer is not None and not 0 <= mode.integer <= 0o777:
        yield mode.error("is not a file mode; use 0 to 511, or octal with a leading zero, such as 0644")


def _not_negative(size: Place) -> Iterator[Finding]:
    if (formats.quantity(size.value) or 0) < 0:
        yield size.error("is negative; set it to 0 or more")


def _iscsi(volume: Place) -> Iterator[Finding]:
    iscsi = volume["iscsi"]
    if True in (iscsi["chapAuthDiscovery"].value, iscsi["chapAuthSession"].value) and not iscsi["secretRef"]:
        yield iscsi["secretRef"].error("is required with CHAP; add it")
    if iscsi["initiatorName"] and len(f"{volume['name'].text}:{iscsi['targetPortal'].text}") > 64:
        yield volume["name"].error("with initiatorName, <name>:<targetPortal> must fit in 64 characters")


def _fibre_channel(source: Place) -> Iterator[Finding]:
    if is_given(source["targetWWNs"]):
        yield from required(_byte)(source["lun"])


def _flex_options(options: Place) -> Iterator[Finding]:
    for key, value in options.entries().items():
        if value and f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io")):
            yield value.error("the domains kubernetes.io and k8s.io are reserved; use another key")


def _azure_disk(disk: Place) -> Iterator[Finding]:
    start = "/subscriptions/" if disk["kind"].text == "Managed" else "https://"
    if disk["diskURI"].text and not disk["diskURI"].text.startswith(start):
        yield disk["diskURI"].error(f"must start with {start} for this kind of disk")


def _downward_file(file: Place) -> Iterator[Finding]:
    if file["resourceFieldRef"]:
        yield from required()(file["resourceFieldRef"]["containerName"])


def _trust_bundle(bundle: Place) -> Iterator[Finding]:
    if name := bundle["name"].text:
        yield from refuse(bundle, ["labelSelector"], "selects nothing when name is set")
        # The name of a signer's bundle starts with that signer, spelt with colons.
        yield from filled(subdomain)(Place(name.rpartition(":")[2], bundle["name"].path))


def _claim_template(template: Place) -> Iterator[Finding]:
    for field in pod_tables()["ObjectMeta"]:
        value = template["metadata"][field]
        if field not in ("labels", "annotations") and value.value not in (None, "", 0):
            yield value.error("a claim's template has only labels and annotations; remove it")


def _claim(claim: Place) -> Iterator[Finding]:
    modes = {mode.text for mode in claim["accessModes"]}
    if "ReadWriteOncePod" in modes and len(modes) > 1:
        yield claim["accessModes"].error("ReadWriteOncePod must stand alone; remove the others")
    storage = claim["resources"]["requests"].entry("storage")
    if (formats.quantity(storage.value) or 0) <= 0:
        yield storage.error("the claim needs a size above 0; set one")
    source, reference = claim["dataSource"], claim["dataSourceRef"]
    if source and reference["namespace"].text:
        yield source.error("dataSourceRef has a namespace, which this cannot match; remove it")
    elif (
        source
        and reference
        and any(source[f].value != reference[f].value for f in ("apiGroup", "kind", "name"))
    ):
        yield source.error("differs from dataSourceRef; keep one of the two")


def _data_source(source: Place) -> Iterator[Finding]:
    yield from subdomain(source["apiGroup"])
    if not source["apiGroup"].text:
        yield from source["kind"].one_of(("PersistentVolumeClaim",))


RULES: dict[str, Check] = {
    "Volume": rule(
        one_field([field for field in pod_tables()["Volume"] if field != "name"], optional=True),
        _iscsi,
        name=dns_label,
    ),
    "EmptyDirVolumeSource": rule(sizeLimit=_not_negative),
    "HostPathVolumeSource": rule(
        path=no_parent,
        type=one_of(
            "DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"
        ),
    ),
    "SecretVolumeSource": rule(secretName=required(), defaultMode=_mode),
    "ConfigMapVolumeSource": rule(name=required(), defaultMode=_mode),
    "KeyToPath": rule(path=_file, mode=_mode),
    "DownwardAPIVolumeSource": rule(defaultMode=_mode),
    "DownwardAPIVolumeFile": rule(
        one_field(("fieldRef", "resourceFieldRef")),
        _downward_file,
        path=_file,
        mode=_mode,
        fieldRef=downward.file_field,
    ),
    "ProjectedVolumeSource": rule(
        unique("path", *(f"sources.*.{route}" for route in _PROJECTED_PATHS)), defaultMode=_mode
    ),
    "VolumeProjection": rule(
        one_field(pod_tables()["VolumeProjection"], optional=True), secret=_named, configMap=_named
    ),
    "ServiceAccountTokenProjection": rule(path=_file, expirationSeconds=between(600, 2**32)),
    "ClusterTrustBundleProjection": rule(
        one_field(("name", "signerName")),
        _trust_bundle,
        name=filled(),
        signerName=filled(_signer),
        path=_file,
    ),
    "PodCertificateProjection": rule(
        lambda source: (
            []
            if any(source[field].text for field in _CERTIFICATE_PATHS)
            else [source.error("is incomplete; add credentialBundlePath")]
        ),
        signerName=_signer,
        keyType=one_of("RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519"),
        maxExpirationSeconds=between(3600, 91 * 86400),
        **dict.fromkeys(_CERTIFICATE_PATHS, _file),
    ),
    "EphemeralVolumeSource": rule(volumeClaimTemplate=required()),
    "PersistentVolumeClaimTemplate": _claim_template,
    "PersistentVolumeClaimSpec": rule(
        _claim,
        accessModes=required(
            each(filled(one_of("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")))
        ),
        volumeMode=filled(one_of("Filesystem", "Block")),
        storageClassName=subdomain,
        volumeAttributesClassName=subdomain,
    ),
    "TypedLocalObjectReference": _data_source,
    "TypedObjectReference": rule(_data_source, namespace=dns_label),
    "ImageVolumeSource": rule(reference=required(image_reference), pullPolicy=pull_policy),
    "CSIVolumeSource": rule(
        driver=spelt(
            lambda name: len(name) <= 63 and formats.is_subdomain(name.lower()),
            "use a domain name of at most 63 characters",
            quoted=True,
        ),
        nodePublishSecretRef=rule(name=required(subdomain)),
    ),
    "NFSVolumeSource": rule(path=spelt(r"/.*", "start it with `/`")),
    "ISCSIVolumeSource": rule(iqn=_iscsi_name, initiatorName=filled(_iscsi_name), lun=_byte),
    "FCVolumeSource": rule(one_field(("targetWWNs", "wwids")), _fibre_channel),
    "GitRepoVolumeSource": rule(directory=inside),
    "GCEPersistentDiskVolumeSource": rule(partition=_byte),
    "AWSElasticBlockStoreVolumeSource": rule(partition=_byte),
    "AzureDiskVolumeSource": rule(
        _azure_disk,
        cachingMode=filled(one_of("None", "ReadOnly", "ReadWrite")),
        kind=filled(one_of("Shared", "Dedicated", "Managed")),
    ),
    "CinderVolumeSource": rule(secretRef=_named),
    "FlexVolumeSource": rule(options=_flex_options),
    "FlockerVolumeSource": rule(
        one_field(("datasetName", "datasetUUID")), datasetName=spelt(r"[^/]*", "remove the `/`")
    ),
    "QuobyteVolumeSource": rule(
        registry=spelt(
            lambda text: all(
                re.fullmatch(r"(\[[^][]*+\]|[^][:]*+):[^][:]*+", pair) for pair in text.split(",")
            ),
            "use host:port, with commas between",
        ),
        tenant=at_most(64),
    ),
    "ScaleIOVolumeSource": rule(volumeName=required()),
    "StorageOSVolumeSource": rule(
        volumeName=required(dns_label), volumeNamespace=dns_label, secretRef=_named
    ),
}
