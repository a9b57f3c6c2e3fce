name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      budget:
        description: Time for each shard, at most 5h
        default: 4h

permissions:
  contents: read

concurrency: nightly

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-${{ hashFiles('Cargo.lock') }}
          restore-keys: cargo-
      - run: rustup update stable
      - run: make build
      # Shards on different kernels would not merge, so the kernel is fetched here, once.
      - name: Fetch the guests' kernel
        run: target/release/crashfarm doctor
      - name: Pack the binary and the kernel
        run: tar -czf farm.tar.gz -C target/release crashfarm -C ~ .cache/crashfarm/kernel
      - uses: actions/upload-artifact@v4
        with:
          name: farm
          path: farm.tar.gz
          retention-days: 7
          overwrite: true

  shard:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: farm
      - run: tar -xzf farm.tar.gz -C ~
      - run: make scenario-packages
      - run: tools/prepare-runner
      - name: Run the shard
        env:
          BUDGET: ${{ inputs.budget || '4h' }}
          NIGHT: ${{ github.run_number }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Exit codes 1 and 3 are verdicts, which the merge gives for all shards together.
        run: |
          ~/crashfarm run scenarios --budget "$BUDGET" --seed "$((NIGHT * 1000000))" \
            --shard "$SHARD" --out results/shard || [[ $? == [13] ]]
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: results/shard
          retention-days: 7
          overwrite: true

  merge:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: farm
      - run: tar -xzf farm.tar.gz -C ~
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - uses: actions/cache/restore@v4
        with:
          path: |
            baseline
            nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - name: Merge, and compare with the last night
        run: |
          baseline=()
          if [ -d baseline ]; then baseline=(--baseline baseline); fi
          ~/crashfarm merge shards/* --out night "${baseline[@]}"
      - name: Show the summary and the history, and keep both for the next night
        id: summary
        if: ${{ !cancelled() && hashFiles('night/summary.md') != '' }}
        run: |
          install -D night/summary.json "nights/$(date +%F)-$GITHUB_RUN_NUMBER/summary.json"
          ~/crashfarm history nights --out night
          cat night/summary.md night/history.md >> "$GITHUB_STEP_SUMMARY"
          if jq --exit-status .finished night/summary.json; then
            install -D night/summary.json baseline/summary.json
          fi
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          path: |
            baseline
            nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          name: night
          path: night
          overwrite: true
