# Writing the stream. frames.py describes it, and reads it.

sw_frame() {
    sw_line="@$sw_tag $1 | $1"
    printf '%s\n' "$sw_line"
}

# sw_data PART NUMBER FILE SIZE
sw_data() {
    sw_sum=$(md5sum <"$3")
    sw_frame "$sw_position data $1 $2 raw $4 ${sw_sum%% *}"
    # shellcheck disable=SC2086
    base64 $sw_wrap <"$3"
}

sw_measure() {
    sw_size=0
    [ ! -s "$1" ] || sw_size=$(($(wc -c <"$1")))
}

# sw_flush PART FILE OFFSET: send the rest of a file that is no longer written.
sw_flush() {
    sw_offset=$3
    ! sw_send_short_log "$1" "$2" || return 0
    sw_pump "$1" "$2" final
    if [ "$sw_offset" -lt "$sw_total" ]; then
        case $1 in
        json | tar) sw_fail pack outputs ;;
        *) [ "$sw_cut" != 0 ] || sw_cut=unsent ;;
        esac
    fi
    [ ! -e "$2.cut" ] || sw_cut=limit
}

# sw_send_short_log PART FILE: most logs are a line or two, which one process can put in a header.
sw_send_short_log() {
    case $1 in json | tar) return 1 ;; esac
    [ "$sw_offset" = 0 ] && [ -z "$sw_masked" ] && [ "$sw_room" -gt 256 ] || return 1
    [ -s "$2" ] && [ ! -e "$2.cut" ] && sw_value=$(od -An -v -tx1 -N 257 "$2") || return 1
    # shellcheck disable=SC2086
    set -- "$1" $((sw_log_frames + 1)) short $sw_value
    [ $# -gt 3 ] && [ $# -le 259 ] || return 1
    sw_log_frames=$2 sw_room=$((sw_room - $# + 3))
    sw_frame "$sw_position data $*"
} 2>/dev/null

# sw_pump PART FILE FINAL: send from sw_offset on, and move it. The part `file` is not framed.
sw_pump() {
    sw_measure "$2"
    sw_total=$sw_size sw_turns=0
    [ "$sw_total" -gt "$sw_offset" ] || return 0
    sw_list_secrets
    while [ "$sw_offset" -lt "$sw_total" ]; do
        # A step that prints fast must not keep the launcher from its clock.
        sw_turns=$((sw_turns + 1))
        [ -n "$3" ] || [ "$sw_turns" -le 8 ] || return 0
        case $1 in
        log | measured | after) [ "$sw_room" -gt 0 ] || { sw_cut=limit && return 0; } ;;
        esac
        sw_length=$((sw_total - sw_offset)) sw_last=$3 sw_chunk=$2
        [ ! -e "$2.cut" ] || sw_last=''
        [ "$sw_length" -le "$sw_chunk_size" ] || sw_length=$sw_chunk_size sw_last=''
        [ "$sw_offset" = 0 ] && [ -n "$sw_last" ] || sw_slice "$2"
        sw_size=$sw_length
        [ "$1" = tar ] || [ -z "$sw_secrets" ] || sw_mask "$2"
        [ "$sw_length" -gt 0 ] || return 0
        sw_offset=$((sw_offset + sw_length))
        case $1 in
        file) cat "$sw_chunk" && continue || return ;;
        tar) sw_number=$((sw_tar_frames += 1)) ;;
        json) sw_number=$((sw_json_frames += 1)) ;;
        *) sw_number=$((sw_log_frames += 1)) sw_room=$((sw_room - sw_size)) ;;
        esac
        sw_data "$1" "$sw_number" "$sw_chunk" "$sw_size"
    done
}

sw_slice() {
    sw_chunk=$sw_root/chunk
    tail -c "+$((sw_offset + 1))" "$1" 2>/dev/null | head -c "$sw_length" >"$sw_chunk"
}

# sw_secrets: the values, one after another on lines of their own. sw_spellings: the same with
# their encodings, in octal. sw_reach: the bytes of the longest, or nothing if they are not known.
sw_list_secrets() {
    sw_listed=${sw_secrets-} sw_secrets='' sw_chunk_size=1048576
    for sw_key in $sw_masked; do
        eval "sw_value=\${$sw_key-}"
        [ -z "$sw_value" ] || sw_secrets="${sw_secrets:+$sw_secrets
}$sw_value"
    done
    [ -n "$sw_secrets" ] || return 0
    if [ "$sw_secrets" != "$sw_listed" ] || [ -z "${sw_reach-}" ]; then
        sw_spellings=$(for sw_key in $sw_masked; do
            eval "printf %s \"\${$sw_key-}\"" | od -An -v -to1 | tr -d '\n' && echo
        done | LC_ALL=C awk "$sw_spellings_program") || sw_spellings=''
        sw_reach=${sw_spellings%%[!0-9]*}
        sw_spellings=${sw_spellings#"$sw_reach"}
        sw_spellings=${sw_spellings#?}
    fi
    sw_chunk_size=$((262144 + 2 * ${sw_reach:-0}))
}

sw_may_hold_secret() {
    [ -n "$sw_reach" ] || return 0
    # shellcheck disable=SC2059
    printf "$sw_spellings\\n" |
        { LC_ALL=C tr '\0' '\n' <"$1" | LC_ALL=C grep -qFf /dev/fd/4; } 4<&0 2>/dev/null
    [ $? != 1 ]
}

# Make the chunk safe to send, and shorten sw_length by what could be the start of a secret.
sw_mask() {
    [ -n "$sw_reach" ] || { sw_length=0 && return 0; }
    if ! sw_may_hold_secret "$sw_chunk"; then
        [ -z "$sw_last" ] || return 0
        if [ "$sw_length" = "$sw_chunk_size" ]; then
            sw_length=$((sw_length - sw_reach)) sw_size=$sw_length
            sw_slice "$1"
            return 0
        fi
    fi
    # Few awks can read NUL bytes, so this one reads octal, and writes a script that prints the
    # masked bytes. Secrets stay out of argv.
    sw_length=$({
        printf '%s\n' "$sw_spellings"
        od -An -v -to1 <"$sw_chunk" | tr -d '\n' && echo
    } | tr -s ' ' '\134' | awk -v last="$sw_last" -v out="$sw_root/octal" "$sw_mask_program") &&
        sh -e "$sw_root/octal" >"$sw_root/masked" || sw_length=0
    sw_chunk=$sw_root/masked
    sw_measure "$sw_chunk"
}

# Input: a line for each spelling, then one for the text; a byte is a backslash and three digits.
sw_mask_program='
{ sub(/\\$/, ""); lines[NR] = $0 }
END {
    text = lines[NR]; size = length(text); limit = size
    for (n = 1; n < NR; n++) if (length(lines[n]) > longest) longest = length(lines[n])
    before = size > longest ? size - longest : 0; tail = substr(text, before + 1)
    for (n = 1; n < NR && last == ""; n++) {
        first = size - length(lines[n]) + 5
        for (at = first < 1 ? 1 : first; at <= limit; at += 4)
            if (index(lines[n], substr(tail, at - before)) == 1) limit = at - 1
    }
    printf "" > out
    # A window at a time, or each match would copy all the rest of the text.
    for (done = 0; done < limit; done += step) {
        step = limit - done < 2000 ? limit - done : 2000
        window = substr(text, done + 1, step + longest); found = 0
        for (n = 1; n < NR; n++) {
            at = lines[n] == "" ? 0 : index(window, lines[n])
            if (at && (!found || at < found || (at == found && length(lines[n]) > span))) {
                found = at; span = length(lines[n])
            }
        }
        if (found && found <= step) {
            print "printf \047" substr(window, 1, found - 1) "***\047" > out
            step = found - 1 + span
        } else print "printf \047" substr(window, 1, step) "\047" > out
    }
    printf "%d\n", done / 4
}'

# With a `keep` command, the stream also goes to a file that is sent away at the job's end.
sw_copy_stream() {
    sw_tee=''
    sw_has sw_keep || return 0
    sw_require tee
    mkfifo "$sw_root/pipe"
    (trap '' TERM INT HUP && exec tee "$sw_root/stream" <"$sw_root/pipe") &
    sw_tee=$!
    exec >"$sw_root/pipe"
}

sw_keep_stream() {
    [ -n "${sw_tee-}" ] || return 0
    exec >&2
    wait "$sw_tee" || wait "$sw_tee"
    sw_keep "$sw_root/stream"
}
