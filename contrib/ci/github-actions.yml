# Copy to .github/workflows/benchmark.yml. It runs the project's sweepd.toml, or else the benchmark
# suite that sweepd finds. Set the repository variable SWEEPD_PACKAGE to tell pip where sweepd is,
# such as a wheel's address.
# The table goes to the job's summary, which needs no token and so works for forks too.
name: benchmark
on: pull_request
permissions:
  contents: read
concurrency:
  group: benchmark-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for the merge base
          persist-credentials: false
      # Install the toolchain and the packages that your benchmarks need here, as for your tests.
      - name: Install
        run: pipx install "$SWEEPD_PACKAGE"
        env:
          SWEEPD_PACKAGE: ${{ vars.SWEEPD_PACKAGE }}
      - name: Compare
        shell: bash # which sets pipefail, so that the verdict is the step's
        run: >
          sweepd compare "$BASE" "$HEAD" --merge-base
          --tolerance 5% --max-time 10m --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
        env:
          BASE: origin/${{ github.base_ref }}
          HEAD: ${{ github.event.pull_request.head.sha }}
