# The command of every job: it fetches its share of the manifest from S3, and runs it.
# Requests are signed here with the job's role, so nothing expires while a job waits in the queue.

trap 'exit 143' TERM
sw_url=$SWEEPD_S3_URL sw_uri=$SWEEPD_S3_URI sw_region=$SWEEPD_S3_REGION
sw_endpoint=${SWEEPD_S3_ENDPOINT-} sw_job=${AWS_BATCH_JOB_ARRAY_INDEX:-0}
sw_key=manifest/$((sw_job / SWEEPD_JOBS_PER_FILE)).sh
unset SWEEPD_S3_URL SWEEPD_S3_URI SWEEPD_S3_REGION SWEEPD_S3_ENDPOINT SWEEPD_JOBS_PER_FILE
sw_role=${AWS_CONTAINER_CREDENTIALS_RELATIVE_URI:+http://169.254.170.2$AWS_CONTAINER_CREDENTIALS_RELATIVE_URI}
sw_role=${sw_role:-${AWS_CONTAINER_CREDENTIALS_FULL_URI-}}

# An older curl cannot sign an upload.
case $(curl -V 2>/dev/null) in
'curl 7.8'[789]* | 'curl '[89].* | 'curl '[1-9][0-9].*) sw_curl=$sw_role ;;
*) sw_curl='' ;;
esac
[ -n "$sw_curl" ] || command -v aws >/dev/null || exit 120

sw_field() {
    sw_value=${sw_grant#*\""$1"\"} sw_value=${sw_value#*\"}
    printf %s "${sw_value%%\"*}"
}

# sw_signed SCOPE ARGUMENT...: the keys go by standard input, where no process can list them.
# curl takes a redirect for a success, and 8.14 with --retry takes any failure for one.
sw_signed() {
    sw_grant=$(curl -fsS --retry 5 -m 30 --noproxy '*' "$sw_role") || return
    sw_value=$({
        printf 'user="' && sw_field AccessKeyId && printf : && sw_field SecretAccessKey
        printf '"\nheader="x-amz-security-token: ' && sw_field Token && echo '"'
    } | curl -K - -fsSg --retry 5 --speed-time 120 -w '%{exitcode} %{http_code}' \
        -H x-amz-content-sha256:UNSIGNED-PAYLOAD --aws-sigv4 "$@")
    [ "$sw_value" = '0 200' ] || ! echo "sweepd: curl's status and S3's: $sw_value"
}

sw_aws() { aws ${sw_endpoint:+--endpoint-url "$sw_endpoint"} --region "$@" >/dev/null; }

# sw_s3_get URL URI ETAG REGION PATH
sw_s3_get() {
    if [ -n "$sw_curl" ]; then
        sw_signed "aws:amz:$4:s3" ${3:+-H "If-Match: $3"} -o "$5" "$1"
    else
        sw_value=${2#s3://}
        sw_aws "$4" s3api get-object --bucket "${sw_value%%/*}" --key="${sw_value#*/}" ${3:+--if-match "$3"} "$5"
    fi
}

# sw_s3_put NAME PATH: under the job's id, so that a twin overwrites nothing.
sw_s3_put() {
    sw_key=results/${AWS_BATCH_JOB_ID%:*}/$1
    if [ -n "$sw_curl" ]; then
        sw_signed "aws:amz:$sw_region:s3" -o /dev/null -T "$2" "$sw_url/$sw_key"
    else
        sw_aws "$sw_region" s3 cp "$2" "$sw_uri/$sw_key"
    fi
}

sw_file=${TMPDIR:-/tmp}/sweepd-$$.sh
sw_s3_get "$sw_url/$sw_key" "$sw_uri/$sw_key" '' "$sw_region" "$sw_file" || exit 121
sw_text=$(cat "$sw_file") && rm "$sw_file" || exit 121
set -- "$sw_job"
eval "$sw_text"
