# The checkouts and builds that a machine keeps. Jobs use these functions, and so do executors.
#
# The folder $sw_home holds:
#   runs/RUN/NAME/       a run's own copy of a checkout, as `src` and `built`. RUN ends in $sw_boot
#   builds/NAME/         the original of a build that was made on the executor
#   builds/NAME.users/   a link to the folder of each run that needs it. A dangling one is void
#   caches/NAME/         a $SWEEPD_CACHE
#   kinds/DIGEST         the machine's system and programs, as they were when a run began
# Besides `src` and `built`, an original has:
#   making, machine      which attempt made it, and on what. They travel in its archive
#   seal, size           a digest of how its files stood when it was complete, and their KiB
#   spoilt               it was written to while several runs were using it

sw_erase() {
    rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@"; rm -rf "$@"; } 2>/dev/null
}

# Merely using a build writes to __pycache__. `ls` shows only minutes, so `-newer` tells the rest.
sw_digest_files() (
    cd "$1" || exit
    export LC_ALL=C TZ=UTC
    {
        find src built -name __pycache__ -prune -o ! -type d -exec ls -ldn {} +
        find src built -name __pycache__ -prune -o ! -type d -newer size -print
    } | tr -s ' ' | sort | sw_digest
)

# sw_seal FOLDER
sw_seal() {
    du -sk "$1" >"$1/size" && sw_digest_files "$1" >"$1/seal"
}

# sw_is_whole NAME MAKING: the original is here, and is as that attempt left it.
sw_is_whole() {
    set -- "$sw_home/builds/$1" "$2"
    [ "$(cat "$1/making")" = "$2" ] && [ ! -e "$1/spoilt" ] && sw_is_as_sealed "$1"
} 2>/dev/null

sw_is_as_sealed() { [ -s "$1/seal" ] && [ "$(cat "$1/seal")" = "$(sw_digest_files "$1")" ]; }

# sw_hold NAME RUN_FOLDER: keeps the original from eviction for as long as that folder exists.
sw_hold() {
    set -- "$sw_home/builds/$1.users" "$2"
    mkdir -p "$1" "$2" && touch "$1" "$2" || return
    [ -h "$1/${2##*/}" ] || ln -sn "$2" "$1/${2##*/}" 2>/dev/null || [ -h "$1/${2##*/}" ]
}

# sw_is_held NAME
sw_is_held() {
    for sw_user in "$sw_home/builds/$1.users"/*; do
        [ ! -e "$sw_user" ] || return 0
    done
    return 1
}

# sw_has_checkout NAME RUN MAKING: the run's jobs can do without its archives.
sw_has_checkout() {
    set -- "$1" "$sw_home/runs/$2${sw_boot-}" "$3"
    [ ! -d "$2/$1" ] || return 0
    [ -n "$3" ] && sw_hold "$1" "$2" && sw_is_whole "$1" "$3"
}

# sw_evict KIB: removes unfinished originals, and the longest unused until the others fit.
sw_evict() (
    cd "$sw_home/builds" 2>/dev/null || exit 0
    sw_used=0
    # shellcheck disable=SC2045
    for sw_users in $(ls -dt -- *.users 2>/dev/null); do
        sw_build=${sw_users%.users} sw_kib=$(($1 + 1))
        [ ! -s "$sw_build/seal" ] || read -r sw_kib sw_rest <"$sw_build/size"
        if sw_is_held "$sw_build"; then
            [ ! -s "$sw_build/seal" ] || sw_used=$((sw_used + sw_kib))
        elif [ $((sw_used + sw_kib)) -le "$1" ]; then
            sw_used=$((sw_used + sw_kib))
            for sw_user in "$sw_users"/*; do [ -e "$sw_user" ] || rm -f "$sw_user"; done
        else
            # A job may take hold of it at any moment, and must then find all of it or nothing.
            mv "$sw_build" "$sw_build.$$.old" 2>/dev/null
            if sw_is_held "$sw_build" && [ ! -e "$sw_build" ]; then
                mv "$sw_build.$$.old" "$sw_build"
            else
                sw_erase "$sw_build".*
            fi
        fi
    done
    exit 0
)

# sw_evict_archives FOLDER KIB: the archives among the inputs get the room that the builds leave.
# Those that were used since a batch that is still here was made may be that batch's.
sw_evict_archives() (
    cd "$1" 2>/dev/null || exit 0
    sw_room=$2
    for sw_file in "$sw_home"/builds/*/size; do
        ! read -r sw_kib sw_rest <"$sw_file" || sw_room=$((sw_room - sw_kib))
    done
    # shellcheck disable=SC2012,SC3013
    ls -ks1t | while read -r sw_kib sw_file; do
        case $sw_file in *.archive) ;; *) continue ;; esac
        [ $((sw_room -= sw_kib)) -lt 0 ] || continue
        for sw_mark in "$sw_home"/*/made; do
            [ ! -e "$sw_mark" ] || [ "$sw_file" -ot "$sw_mark" ] || continue 2
        done
        rm -f "$sw_file"
    done
    exit 0
) 2>/dev/null

# sw_end_run RUN KIB INPUTS. What has been unused for a month goes too, as its daemon may be gone.
sw_end_run() {
    sw_erase "$sw_home/runs/$1" "$sw_home/runs/$1".*
    for sw_file in "$sw_home"/runs/*/ "$sw_home"/caches/*/ "$sw_home"/kinds/*; do
        [ -z "$(find "$sw_file" -prune -mtime +30 2>/dev/null)" ] || sw_erase "$sw_file"
    done
    sw_evict "$2"
    sw_evict_archives "$3" "$2"
}

# Prints all that makes a build of this machine differ from that of another. $sw_programs lists
# further programs and folders of them, as PATH does.
sw_describe_kind() (
    export LC_ALL=C
    set -- -Lc '%n %s %Y'
    stat "$@" / >/dev/null 2>&1 || set -- -Lf '%N %z %m'
    {
        echo "$sw_home"
        uname -sm
        cat /etc/os-release
        # Virtual machines of one model name can differ in what -march=native finds.
        grep -e '^model name' -e '^CPU implementer' -e '^CPU part' -e ^flags -e ^Features \
            /proc/cpuinfo | sort -u
        IFS=:
        for sw_file in $PATH; do
            case $sw_file in /*) ;; *) continue ;; esac
            find "$sw_file/" -maxdepth 1 ! -type d -exec stat "$@" {} + | sort
        done
        for sw_file in ${sw_programs-}; do
            case $sw_file in
            */) find "$sw_file" -maxdepth 1 ! -type d -exec stat "$@" {} + | sort ;;
            *) [ ! -f "$sw_file" ] || [ ! -x "$sw_file" ] || stat "$@" "$sw_file" ;;
            esac
        done
    } 2>/dev/null
)

sw_digest() { md5sum | tr -cd 0-9a-f; }

# Prints a digest of this machine's kind, and keeps what that stands for.
sw_note_kind() {
    sw_value=$(sw_describe_kind)
    sw_file=$sw_home/kinds/$(printf '%s\n' "$sw_value" | sw_digest)
    mkdir -p "$sw_home/kinds" && printf '%s\n' "$sw_value" >"$sw_file.$$" &&
        mv "$sw_file.$$" "$sw_file" && echo "${sw_file##*/}"
}
