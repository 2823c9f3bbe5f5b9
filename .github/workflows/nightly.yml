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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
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
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: cases-${{ matrix.shard }}
          path: .bystander
          include-hidden-files: true

  findings:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: make test-findings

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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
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
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: cases-newest-${{ strategy.job-index }}
          path: .bystander
          include-hidden-files: true
