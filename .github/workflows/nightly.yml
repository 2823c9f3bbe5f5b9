name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # The default build of torch would fill the runner's disk.
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  deep:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1, 2, 3]
    env:
      # No two shards, and no two nights, share a seed.
      SEED: ${{ github.run_number }}${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
          cache: pip
      - run: make .venv/ready
      - name: Search deeply
        run: >-
          .venv/bin/bystander check --profile deep --seed "$SEED" --corpus tests/corpus
          --markdown "$GITHUB_STEP_SUMMARY" --json .bystander/report.json
      - name: Show that the laws still bite
        run: .venv/bin/bystander faults --seed "$SEED" --seeds 1
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: cases-${{ matrix.shard }}
          path: .bystander
          include-hidden-files: true

  # This job and the next keep out of pip's cache, whose key they would share with jobs on other versions.
  newest-dependencies:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make .venv/ready TORCH=torch
      - name: Go past any cap on Triton, Hypothesis and transformers
        run: .venv/bin/pip install --upgrade triton hypothesis transformers
      - run: .venv/bin/pip list
      - run: .venv/bin/pytest -n auto
      - run: .venv/bin/bystander check --corpus tests/corpus --markdown "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}

  lowest-dependencies:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # TRL needs more than our lowest versions. So the extra `dev` is left out, and TRL's tests are skipped.
      - name: Install the lowest versions that pyproject.toml allows
        run: |
          python -m venv .venv
          python .github/lowest.py > "$RUNNER_TEMP/lowest.txt"
          .venv/bin/pip install torch --index-url "$TORCH_INDEX" --no-deps --constraint "$RUNNER_TEMP/lowest.txt"
          .venv/bin/pip install --constraint "$RUNNER_TEMP/lowest.txt" --editable '.[transformers,engines]' \
            accelerate build jiwer matplotlib peft scipy sentencepiece soundfile
      - run: .venv/bin/pip list
      - run: .venv/bin/pytest -n auto
      - run: .venv/bin/bystander check --corpus tests/corpus --markdown "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}

  long-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        run: [make test-findings, make test-verdicts]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
          cache: pip
      - run: ${{ matrix.run }}

  newest:
    name: newest ${{ matrix.checked }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # The releases that the manual describes. What they break too does not fail the job.
        checked:
          - liger-kernel==0.8.7
          - nemo-toolkit==3.0.0
          - openpipe-art==0.5.23
          - openrlhf==0.11.2
          - sglang==1.0.1
          - speechbrain==1.1.2
          - transformers==5.27.1
          - trl==1.20.0
          - verl==0.9.1
          - vllm==0.36.0
    env:
      CHECKED: ${{ matrix.checked }}
      SEED: ${{ github.run_number }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
          cache: pip
      - run: make .venv/ready
      - name: Check the project's newest release
        shell: bash
        run: |
          project=${CHECKED%%==*}
          newest=$(.venv/bin/pip index versions --ignore-requires-python "$project" | sed -n '1s/.*(\(.*\))/\1/p')
          .venv/bin/bystander check "$project==$newest" --base "$CHECKED" --seed "$SEED" \
            --markdown "$GITHUB_STEP_SUMMARY" --json .bystander/report.json
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: cases-newest-${{ strategy.job-index }}
          path: .bystander
          include-hidden-files: true
