# Functions that the launcher calls on the bot, before each item.

# Gives the text after $2 in $1, up to the next double quote.
swarming_field() {
  printf '%s\n' "$1" | sed -n "s/.*$2\([^\"]*\)\".*/\1/p"
}

swarming_read_secret_bytes() {
  swarming_secret_bytes=$(swarming_field "$(tr -d ' \t\r\n' <"$LUCI_CONTEXT")" '"secret_bytes":"' | base64 -d)
  [ -n "$swarming_secret_bytes" ] && return
  echo "the bot's LUCI_CONTEXT holds no secret_bytes" >&2
  return 1
}

swarming_export_secret() {
  swarming_value=$(swarming_field "$swarming_secret_bytes" "\"secrets\":.*\"$1\":\"" | base64 -d) &&
    export "$1=$swarming_value"
}

# Exports the token of the job's task number $1, counted from 1.
swarming_export_progress_token() {
  swarming_value=$(printf '%s\n' "$swarming_secret_bytes" | tr '{' '\n' | grep '^"item":' | sed -n "$1p")
  SWEEPD_PROGRESS_TOKEN=$(swarming_field "$swarming_value" '"progress_token":"')
  export SWEEPD_PROGRESS_TOKEN
}

# Makes the packages and caches in the folder $1 appear in the folder $2, beside its inputs.
swarming_link() {
  for swarming_entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    swarming_place=$2/${swarming_entry##*/}
    if [ ! -e "$swarming_entry" ] || [ "${swarming_entry##*/}" = .sweepd-inputs ]; then
      continue
    elif [ ! -e "$swarming_place" ]; then
      ln -s "$swarming_entry" "$swarming_place" || return
    elif [ -d "$swarming_entry" ] && [ -d "$swarming_place" ]; then
      swarming_link "$swarming_entry" "$swarming_place" || return
    fi
  done
}
