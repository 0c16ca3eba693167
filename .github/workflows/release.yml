# Builds and checks an sdist and the wheels. On a tag such as v1.2.3, it publishes them to PyPI.
#
# Publishing needs a trusted publisher on PyPI for this workflow and its `pypi` environment.
# No build sets a target CPU: the codec picks its SIMD instructions at run time.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/durable_fast-${GITHUB_REF_NAME#v}.tar.gz"
      - run: rustup update stable
      - run: python scripts/check_install.py dist/*.tar.gz
      - uses: actions/upload-artifact@v5
        with:
          name: dist-sdist
          path: dist

  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: stable
          manylinux: "2_28"
          args: >-
            --release --locked --out dist --interpreter
            ${{ runner.os == 'Windows' && 'python' || format('python{0}', matrix.python) }}
      - run: python scripts/check_install.py dist/*.whl
      - name: Test the codec on this CPU and Python
        run: |
          python -m pip install dist/*.whl durable-workflow pytest pytest-timeout
          python -m pytest --noconftest tests/codec --ignore tests/codec/test_drop_in_worker.py
      - uses: actions/upload-artifact@v5
        with:
          name: dist-${{ matrix.runner }}-${{ matrix.python }}
          path: dist

  publish:
    if: github.event_name == 'push'
    needs: [sdist, wheel]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
