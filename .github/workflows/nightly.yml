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
