name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    name: Tests, simulator, lint and sanitizers
    runs-on: ubuntu-24.04
    # For nvcc and the CUDA and NCCL headers; no GPU is used.
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
      - run: tools/dev gpu-bundle
      # An artifact's files lose their modes.
      - run: tar -cf gpu-bundle.tar build-gpu-bundle
      - uses: actions/upload-artifact@v4
        with:
          name: gpu-bundle
          path: gpu-bundle.tar
          if-no-files-found: error

  gpu:
    name: Tests and benchmarks on GPUs
    needs: cpu
    # Without such a runner the job would wait for ever, and a fork's code must not run on one.
    if: >-
      vars.FUNCOL_GPUS != '' &&
      (github.event_name != 'pull_request' ||
       github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 15
    env:
      FUNCOL_REQUIRE_GPUS: ${{ vars.FUNCOL_GPUS }}
    steps:
      # A self-hosted runner keeps its last job's files.
      - run: rm -rf build-gpu-bundle gpu-report
      - uses: actions/download-artifact@v4
        with:
          name: gpu-bundle
      - run: tar -xf gpu-bundle.tar
      - run: build-gpu-bundle/run --out gpu-report
      - name: Upload the report, JUnit files, logs and any failing case
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-report
          path: gpu-report
