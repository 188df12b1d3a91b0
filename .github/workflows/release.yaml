# Publishes the image, the chart and the Python package for a tag such as v1.2.3.
# docs/internals/development.md lists the settings that it needs.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    steps:
      - name: Check the settings
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          HAS_PASSWORD: ${{ secrets.REGISTRY_PASSWORD != '' }}
        run: |
          status=0
          fail() { echo "::error::$1 See docs/internals/development.md."; status=1; }
          # Without a dot or a port in the host, a kubelet would look for the image on its default registry.
          [[ $REGISTRY =~ ^[a-z0-9-]+([.:][a-z0-9-]+)+(/[a-z0-9._-]+)*$ ]] ||
            fail "Set the variable REGISTRY to HOST/PATH, in lower case and with no scheme."
          [[ $REGISTRY_USER ]] || fail "Set the variable REGISTRY_USER."
          [[ $HAS_PASSWORD == true ]] || fail "Set the secret REGISTRY_PASSWORD."
          exit "$status"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the versions
        run: |
          if [[ ! $GITHUB_REF_NAME =~ ^v[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
            echo "::error::The tag must have the form v1.2.3."
            exit 1
          fi
          status=0
          agrees() {
            [[ v$2 == "$GITHUB_REF_NAME" ]] || { echo "::error::The tag is $GITHUB_REF_NAME, but $1 is '$2'."; status=1; }
          }
          agrees "version in pyproject.toml" \
            "$(python3 -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')"
          for field in version appVersion; do
            agrees "$field in Chart.yaml" "$(helm show chart deploy/chart | sed -n "s/^$field: //p")"
          done
          agrees "newTag in kustomization.yaml" "$(sed -n 's/^ *newTag: //p' deploy/kustomization.yaml)"
          exit "$status"
      # A tag that was moved would replace the image and the chart before PyPI refused the wheel.
      - name: Check that the version is new
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          released=$(gh release list --limit 1000 --json tagName --jq '.[].tagName')
          if grep -qxF "$GITHUB_REF_NAME" <<<"$released"; then
            echo "::error::$GITHUB_REF_NAME has a release already. Choose a new version."
            exit 1
          fi

  test:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade tests take earlier releases from the history.
      - run: ./dev lint
      - run: ./dev test

  build-image:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v4
        with:
          platforms: arm64
      - uses: docker/setup-buildx-action@v4
      - name: Build the image
        run: >-
          docker buildx build --file Containerfile --platform linux/amd64,linux/arm64 --provenance=false
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          --output "type=oci,dest=$RUNNER_TEMP/image.tar" .
      - uses: actions/upload-artifact@v7
        with:
          name: image
          path: ${{ runner.temp }}/image.tar
          if-no-files-found: error

  build-packages:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python3 -m pip install --constraint requirements-dev.lock build
      # First, so that the sdist holds the chart as it is committed.
      - name: Build the sdist and the wheel
        run: python3 -m build --outdir dist
      - name: Package the chart
        run: |
          image=$REGISTRY/kubereactor:${GITHUB_REF_NAME#v}
          sed -i "s|^image: .*|image: $image|" deploy/chart/values.yaml
          helm package deploy/chart --destination "$RUNNER_TEMP/chart"
          rendered=$(helm template kubereactor "$RUNNER_TEMP"/chart/*.tgz --namespace kubereactor --set secrets.create=false \
            --set=reactors.{validation,reporting,recycling,termination}.enabled=false)
          grep -qF "$image" <<<"$rendered" || { echo "::error::The chart does not default to $image."; exit 1; }
      - uses: actions/upload-artifact@v7
        with:
          name: python
          path: dist
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: chart
          path: ${{ runner.temp }}/chart
          if-no-files-found: error

  # The jobs from here on hold credentials, so they run none of the repository's code.
  publish-registry:
    needs: [build-image, build-packages]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: image
      - uses: actions/download-artifact@v8
        with:
          name: chart
      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          export REGISTRY_AUTH_FILE=$RUNNER_TEMP/skopeo.json HELM_REGISTRY_CONFIG=$RUNNER_TEMP/helm.json
          host=${REGISTRY%%/*} version=${GITHUB_REF_NAME#v}
          skopeo login "$host" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm registry login "$host" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          skopeo copy --all oci-archive:image.tar "docker://$REGISTRY/kubereactor:$version"
          helm push "kubereactor-$version.tgz" "oci://$REGISTRY/charts"

  # After the registry, since a version on PyPI can never be replaced.
  publish-python:
    needs: publish-registry
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: python
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  publish-release:
    needs: publish-python
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: python
          path: dist
      - name: Create the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
