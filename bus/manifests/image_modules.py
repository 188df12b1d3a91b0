"""What Python can import in kubereactor's own image. A test compares this with requirements.lock."""

import sys

LIBRARIES = """
aiohappyeyeballs aiohttp aiohttp_retry aiosignal annotated_doc annotated_types attr attrs celpy certifi cffi
charset_normalizer cronsim cryptography dateutil dotenv durationpy frozenlist grpc honcho idna jinja2 jmespath
kubernetes lark markdown_it markupsafe mdurl msgspec multidict nacl nats nkeys oauthlib pendulum
prometheus_client propcache pycparser pydantic pydantic_core pydantic_settings pygments re2 requests
requests_oauthlib rich shellingham typer typing_extensions typing_inspection tzdata urllib3 uvloop websocket
yaml yarl
""".split()  # noqa: SIM905
# Many libraries share these namespaces, and the image has only some parts of each.
PARTS = {
    "google": """
        api cloud.common_resources_pb2 cloud.extended_operations_pb2 cloud.location gapic.metadata
        logging.type longrunning protobuf rpc type
    """,
    "opentelemetry": """
        _logs attributes baggage context environment_variables exporter.http.transport exporter.otlp.common
        exporter.otlp.proto exporter.prometheus logs metrics propagate propagators.composite
        propagators.textmap proto sdk semconv trace util version
    """,
}
# The default base image has Python 3.13.
_REMOVED_FROM_PYTHON = """
aifc asynchat asyncore audioop cgi cgitb chunk crypt distutils imghdr imp lib2to3 mailcap msilib nis nntplib
ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib uu xdrlib
""".split()  # noqa: SIM905
MODULES = frozenset(
    {"bus", "reactors", "__main__", *LIBRARIES, *sys.stdlib_module_names.difference(_REMOVED_FROM_PYTHON)}
    | {f"{namespace}.{part}" for namespace, parts in PARTS.items() for part in parts.split()}
)


def missing_part(name: str, modules: frozenset[str] = MODULES) -> str | None:
    """The shortest start of a dotted name that is none of the modules, and no namespace of one."""
    parts = name.split(".")
    for count in range(1, len(parts) + 1):
        if (start := ".".join(parts[:count])) in modules:
            break
        if not any(each.startswith(f"{start}.") for each in modules):
            return start
    return None
