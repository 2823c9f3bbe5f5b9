name: Gate

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [main]

permissions:
  contents: read

env:
  # The default build of torch would fill the runner's disk.
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

concurrency:
  group: gate-${{ github.ref }}
  # A run on main is left to finish, because it saves the caches.
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  laws:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
          cache: pip
      - run: make .venv/ready
      - name: Check the laws
        run: >-
          .venv/bin/bystander check --corpus tests/corpus
          --markdown "$GITHUB_STEP_SUMMARY" --json .bystander/report.json --junit .bystander/junit.xml
      - name: Compare with the base branch
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        # The label is how a pull request says that it changes results on purpose.
        continue-on-error: ${{ contains(github.event.pull_request.labels.*.name, 'changes-results') }}
        env:
          BASE: .@origin/${{ github.base_ref }}...
        run: .venv/bin/bystander diff "$BASE" .
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: cases
          path: .bystander
          include-hidden-files: true

  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    env:
      DOWNLOADS: |
        ~/.cache/bystander
        ~/.cache/huggingface
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - uses: actions/cache/restore@v6
        id: downloads
        with:
          path: ${{ env.DOWNLOADS }}
          key: downloads-${{ matrix.python }}-${{ hashFiles('tests/upstream/**', 'tests/decoders/**') }}
          restore-keys: downloads-${{ matrix.python }}-
      - run: .ci/run
      # Every pull request can read what main saved. What a pull request saves serves no other, and takes up the quota.
      - uses: actions/cache/save@v6
        if: github.event_name == 'push' && steps.downloads.outputs.cache-hit != 'true'
        with:
          path: ${{ env.DOWNLOADS }}
          key: ${{ steps.downloads.outputs.cache-primary-key }}
