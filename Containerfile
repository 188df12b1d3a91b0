# Any image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /tmp/installer && python3 -m venv --without-pip /opt/kubereactor
WORKDIR /source
COPY requirements.lock ./
# Only the sandbox needs py-rattler. Bytecode stays, since the pod's root is read-only.
RUN grep -v '^py-rattler==' requirements.lock >wanted.txt \
 && /tmp/installer/bin/pip --python /opt/kubereactor/bin/python install --no-deps -r wanted.txt
# The Kubernetes client's generated classes are never imported.
RUN find /opt/kubereactor -regex '.*/kubernetes/.*client/\(api\|models\)/__pycache__' -prune -exec rm -r {} +
COPY pyproject.toml README.md LICENSE Procfile ./
COPY bus bus
COPY reactors reactors
RUN /tmp/installer/bin/pip --python /opt/kubereactor/bin/python install --no-deps .

FROM ${BASE}
COPY --from=build /opt/kubereactor /opt/kubereactor
# Python's official images ship the standard library without bytecode, which every start would then compile.
RUN python3 -m compileall -q -x '/(test|idlelib|lib2to3|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PATH=/opt/kubereactor/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["kubereactor"]
CMD ["--help"]
