name: crashfarm
description: Installs crashfarm, runs scenarios, and puts their summary on the job's page
inputs:
  run:
    description: The arguments of `crashfarm run`, split at spaces. With none, it only installs.
    default: ""
  out:
    description: The results folder
    default: crashfarm-results
  guests:
    description: Whether to install QEMU, which ext4, xfs and btrfs need
    default: "true"
runs:
  using: composite
  steps:
    - name: Install the release that the tag names, or else build this commit
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.action_repository }}
        REF: ${{ github.action_ref }}
      run: |
        mkdir -p "$RUNNER_TEMP/crashfarm/bin" && cd "$RUNNER_TEMP/crashfarm"
        if [[ $REF == v[0-9]*.*.* ]]; then
          gh release download "$REF" --clobber --pattern "*-$(uname -m)-linux.tar.gz*"
          sha256sum --check ./*.sha256
          tar --extract --file ./*.tar.gz --directory bin --strip-components=1 --wildcards '*/crashfarm'
        else
          rustup toolchain install stable --profile minimal
          cargo +stable install --locked --path "$GITHUB_ACTION_PATH/harness" --root .
        fi
        echo "$PWD/bin" >> "$GITHUB_PATH"
    - name: Allow the sandbox and KVM
      shell: bash
      env:
        GUESTS: ${{ inputs.guests }}
      run: |
        if [ "$GUESTS" = true ]; then make -C "$GITHUB_ACTION_PATH" run-packages; fi
        "$GITHUB_ACTION_PATH/tools/prepare-runner"
    - name: Run
      if: inputs.run != ''
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.run }}
        OUT: ${{ inputs.out }}
      run: |
        read -rd '' -a arguments <<< "$ARGUMENTS" || true
        code=0
        crashfarm run "${arguments[@]}" --out "$OUT" || code=$?
        if [ -e "$OUT/summary.md" ]; then cat "$OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit $code
