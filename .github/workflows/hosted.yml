# Runs the tests on GitHub's Windows and macOS machines. `.ci/run` covers Linux.
name: Windows and macOS

on: [workflow_dispatch, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          # WARP, Direct3D's software adapter.
          - { os: windows-latest, backend: dx12 }
          - { os: macos-latest, backend: metal }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: cargo run --locked --features cli -- doctor --no-timing
      - run: cargo xtask test --paths portable,wgsl --require wgsl
        if: ${{ !cancelled() }}
