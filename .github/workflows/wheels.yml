# Builds and tests the wheels that pyproject.toml describes under [tool.cibuildwheel].
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash -el {0} # a login shell, in which the conda environment is active
    steps:
      - uses: actions/checkout@v4
      # Homebrew's libomp would tie the wheel to the runner's version of macOS. conda-forge's runs on older ones.
      - if: runner.os == 'macOS'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: openmp
          create-args: llvm-openmp
      - run: pipx run cibuildwheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
