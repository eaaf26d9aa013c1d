# For a project that a sweepd daemon watches. GitLab cannot require a status that is not there yet,
# so this job holds the pipeline until sweepd's status has joined it. That status then decides.
#
# Add it to a .gitlab-ci.yml whose other jobs run in merge request pipelines, with your sweep's name
# in place of `bench`. It expects a masked CI/CD variable SWEEPD_READ_TOKEN, not a protected one,
# with a token that has the `read_api` scope and the Reporter role, because a job's own token cannot
# read statuses. Every branch can see that variable, so never use the daemon's token.
wait for sweepd/bench:
  stage: .post
  image:
    name: curlimages/curl
    entrypoint: [""]
  rules:
    - if: $CI_MERGE_REQUEST_IID
  timeout: 10m # longer than the trigger's `interval`
  interruptible: true
  dependencies: []
  variables:
    GIT_STRATEGY: none
  before_script: []
  script:
    - |
      while true; do
        statuses=$(curl --fail --silent --show-error --retry 3 --get \
          --header "Authorization: Bearer ${SWEEPD_READ_TOKEN:?is not set in this pipeline}" \
          --data-urlencode "name=${CI_JOB_NAME#wait for }" --data "pipeline_id=$CI_PIPELINE_ID" \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/repository/commits/$CI_COMMIT_SHA/statuses") || exit 1
        # An older GitLab ignores `pipeline_id`, and lists the statuses of earlier pipelines too.
        if printf %s "$statuses" | grep -q "\"pipeline_id\": *$CI_PIPELINE_ID[,}]"; then break; fi
        echo "No status yet. Is the daemon running, and does its trigger measure this request?"
        sleep 10
      done
