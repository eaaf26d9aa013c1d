# Add to .gitlab-ci.yml. It runs the project's sweepd.toml, or else the benchmark suite that sweepd
# finds. Set the CI/CD variable SWEEPD_PACKAGE to tell pip where sweepd is, such as a wheel's URL.
benchmark:
  image: python:3.12
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # for the merge base
  before_script:
    - pip install "$SWEEPD_PACKAGE"
    # Install the toolchain and the packages that your benchmarks need here, as for your tests.
  script:
    - set -o pipefail
    # In a merged results pipeline, CI_COMMIT_SHA is a trial merge.
    - head=${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}
    - >
      sweepd compare "$CI_MERGE_REQUEST_DIFF_BASE_SHA" "$head"
      --tolerance 5% --max-time 10m --format markdown | tee benchmark.md
  allow_failure:
    exit_codes: 4 # undecided shows as a warning
  artifacts:
    when: always
    expose_as: benchmark
    paths: [benchmark.md]
