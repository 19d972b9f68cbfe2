name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-14, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.1.4
        env:
          # One abi3 wheel serves every later Python.
          CIBW_BUILD: cp311-*
          CIBW_SKIP: "*musllinux*"
          CIBW_ARCHS: auto64
          # MSVC lacks the vector extensions that the kernels are written in.
          CIBW_ENVIRONMENT_WINDOWS: CC=clang
          CIBW_TEST_EXTRAS: test
          CIBW_TEST_COMMAND: python -m pytest --quiet --numprocesses=auto {project}/tests
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
