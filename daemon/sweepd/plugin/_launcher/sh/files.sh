# How a task's files arrive and leave. A transport's command takes the local path last.

sw_copy_from() {
    case $1 in /*) cat "$1" ;; *) cat "$sw_start/$1" ;; esac >"$2"
}

sw_copy_to() { cat "$2" >"$sw_outbox/$1"; }

# curl takes a redirect for a success, and 8.14 with --retry takes any failure for one.
sw_call_curl() {
    sw_value=$(curl -fsS --retry 5 --speed-time 120 -w '%{http_code}' "$@") || return
    case $sw_value in *2[0-9][0-9]) return 0 ;; esac
    echo "sweepd: the storage answered HTTP $sw_value; check its region and job_endpoint"
    return 1
}

# sw_http_get URL HEADER PATH
sw_http_get() {
    if sw_has curl; then
        sw_call_curl ${2:+-H "$2"} -o "$3" "$1"
    elif sw_has wget; then
        wget -q ${2:+--header "$2"} -O "$3" "$1"
    else
        echo "sweepd: the image needs curl or wget to fetch large inputs"
        return 1
    fi
}

sw_http_put() {
    if sw_has curl; then
        sw_call_curl -o /dev/null -T "$2" "$1"
    elif wget --help 2>&1 | grep -q body-file; then
        wget -q -O /dev/null --max-redirect=0 --method=PUT --body-file="$2" "$1"
    else
        echo "sweepd: the image needs curl or GNU wget to send large outputs"
        return 1
    fi
}

# sw_fetch PATH SIZE SHA256 COMMAND...
sw_fetch() {
    sw_file=$1 sw_wanted=$2 sw_digest=$3
    shift 3
    sw_make_parent "$sw_file" && "$@" "$sw_file" || return 1
    if [ -n "$sw_digest" ] && sw_has sha256sum; then
        sw_sum=$(sha256sum <"$sw_file")
        [ "${sw_sum%% *}" != "$sw_digest" ] || return 0
    else
        sw_measure "$sw_file"
        [ "$sw_size" != "$sw_wanted" ] || return 0
    fi
    echo "sweepd: ${sw_file#"$sw_root"/*/} arrived with other content than was planned"
    return 1
}

# sw_fetch_once KEY PATH SIZE SHA256 COMMAND...: for what several tasks of the job read.
sw_fetch_once() {
    sw_kept=$sw_root/kept/$1 sw_target=$2
    shift 2
    [ -f "$sw_kept" ] || { sw_fetch "$sw_kept.part" "$@" && mv "$sw_kept.part" "$sw_kept"; } &&
        sw_make_parent "$sw_target" && cat "$sw_kept" >"$sw_target"
}

sw_make_parent() { [ -d "${1%/*}" ] || mkdir -p "${1%/*}"; }

sw_hand_back_outputs() {
    if [ -f "$sw_dir/out/output.json" ]; then
        sw_flush json "$sw_dir/out/output.json" 0
        [ -s "$sw_dir/out/output.json" ] || sw_facts="$sw_facts empty_json=1"
        [ -z "$sw_wants_outputs" ] || rm -f "$sw_dir/out/output.json"
    fi
    [ -n "$sw_wants_outputs" ] || return 0
    for sw_file in "$sw_dir"/out/* "$sw_dir"/out/.[!.]* "$sw_dir"/out/..?* ''; do
        [ ! -e "$sw_file" ] || break
    done
    [ -z "$sw_file" ] || sw_hand_back_archive "$sw_dir/out.tar"
}

sw_hand_back_archive() {
    if ! sw_pack "$1" >"$sw_dir/send.log" 2>&1; then
        sw_fail pack outputs
    elif sw_measure "$1" && [ "$sw_size" -le "$sw_inline_limit" ]; then
        sw_flush tar "$1" 0
    elif ! sw_has sw_send; then
        sw_fail bulky outputs "$sw_size"
    elif sw_send "$1" >"$sw_dir/send.log" 2>&1 </dev/null; then
        sw_sum=$(md5sum <"$1")
        sw_facts="$sw_facts sent=${sw_sum%% *}"
    else
        sw_fail send outputs
    fi
    case $sw_fault in *step=outputs*) sw_flush log "$sw_dir/send.log" 0 ;; esac
}

# Most outputs hold no secret, which one look at the archive shows.
sw_pack() {
    (cd "$sw_dir/out" && exec tar -cf "$1" .) || return
    sw_list_secrets
    [ -n "$sw_secrets" ] && sw_may_hold_secret "$1" || return 0
    sw_mask_folder "$sw_dir/out" && (cd "$sw_dir/out" && exec tar -cf "$1" .)
}

sw_mask_folder() (
    for sw_file in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -h "$sw_file" ]; then
            continue
        elif [ -d "$sw_file" ]; then
            sw_mask_folder "$sw_file" || exit
        elif [ -f "$sw_file" ] && sw_may_hold_secret "$sw_file"; then
            # A new file, because this one may be read-only, or a hard link to one that is kept.
            mv -f "$sw_file" "$sw_dir/unmasked" && sw_offset=0 &&
                sw_pump file "$sw_dir/unmasked" final >"$sw_file" &&
                [ "$sw_offset" = "$sw_total" ] || exit
            [ ! -x "$sw_dir/unmasked" ] || chmod +x "$sw_file"
        fi
    done
)
