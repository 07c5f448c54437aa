name: claimcheck

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      adapter:
        description: A PEFT directory in this repository, or a Hub id. Leave it empty to run the specs as they are.

permissions:
  contents: read

jobs:
  claims:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: '3.15'
      - run: npm ci
      - name: Cache the Python environment and the models
        uses: actions/cache@v6
        with:
          path: |
            ~/.cache/claimcheck
            ~/.cache/huggingface/hub
          key: claimcheck-${{ runner.os }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('node_modules/claimcheck/worker/requirements.txt') }}
      - name: Cache the adapters and scores
        uses: actions/cache@v6
        with:
          path: .claimcheck
          key: claimcheck-store-${{ github.sha }}
          restore-keys: claimcheck-store-
      - name: Evaluate the claims
        env:
          ADAPTER: ${{ inputs.adapter }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for a gated or private model
        run: |
          if [ -n "$ADAPTER" ]; then set -- check "$ADAPTER"; else set -- run; fi
          npx --no-install claimcheck "$@" --html report/index.html --json report/result.json --junit report/junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: claimcheck-report
          path: report
