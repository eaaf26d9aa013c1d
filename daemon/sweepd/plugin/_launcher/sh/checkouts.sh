# Gives a task its build's checkout, and keeps what a build makes. keeping.sh describes the folders.

# sw_run_folder holds the run's copies. With no $sw_home, they are the job's own, and an original
# lies in /tmp for as long as a job uses it, since $TMPDIR may differ from one job to the next.
sw_find_home() {
    sw_is_lasting=${sw_home:+1}
    if [ -n "$sw_is_lasting" ]; then
        sw_home=$(CDPATH='' cd "$sw_home" && pwd -P) || sw_fatal "cannot enter the work_dir"
        sw_run_folder=$sw_home/runs/$1${sw_boot-}
    else
        sw_home=/tmp sw_run_folder=$sw_root/${sw_root##*/}
        [ -w /tmp ] || sw_home=${sw_root%/*}
        sw_home=$sw_home/.sweepd-builds
        [ -n "$sw_has_image" ] || sw_home=$sw_home-$(id -u)
    fi
}

sw_leave_home() {
    [ -z "$sw_is_lasting" ] && [ -O "$sw_home" ] || return 0
    cd / && sw_erase "$sw_run_folder"
    sw_evict 0
}

sw_take_hold() {
    [ -d "$sw_home" ] || mkdir -m 700 "$sw_home" 2>/dev/null
    [ -n "$sw_is_lasting" ] || [ -O "$sw_home" ] || {
        echo "sweepd: $sw_home cannot be made, or is another user's"
        return 1
    }
    sw_hold "$1" "$sw_run_folder"
}

# An image is pinned, or else is a service's own choice, so its system is not compared.
sw_describe_machine() {
    [ -n "$sw_has_image" ] || grep -s -e ^ID= -e ^VERSION_ID= /etc/os-release | tr '\n' ' '
    echo "$(uname -sm) in $sw_home"
}

# sw_extract FLAGS SIZE SHA256 COMMAND...: fetches an archive, and unpacks it in this folder.
sw_extract() {
    sw_flags=$1
    shift
    sw_fetch "$sw_dir/checkout.tar" "$@" && tar "-xo${sw_flags}f" "$sw_dir/checkout.tar" &&
        rm "$sw_dir/checkout.tar"
}

sw_lack_archives() {
    echo "sweepd: the checkout in which setup ran is gone"
    return 1
}

# sw_make_once FOLDER COMMAND...: has the command fill a new folder, which then appears whole.
# The lock only saves work, so one that has been held for five minutes is passed over, and each
# boot has its own.
sw_make_once() (
    sw_folder=$1 sw_lock=$1.lock${sw_boot-}
    sw_draft=$sw_lock/${sw_root##*/}
    shift
    mkdir -p "${sw_folder%/*}" || exit
    until [ -d "$sw_folder" ] || mkdir "$sw_lock" 2>/dev/null; do
        [ -w "${sw_folder%/*}" ] || exit
        [ -z "$(find "$sw_lock" -prune -mmin +5 2>/dev/null)" ] || break
        # A full disk also keeps the lock from being made.
        [ -d "$sw_lock" ] || [ $((sw_misses = ${sw_misses:-0} + 1)) -lt 20 ] || break
        sleep 0.1 2>/dev/null || sleep 1
    done
    if [ ! -d "$sw_folder" ] && mkdir -p "$sw_draft/${sw_folder##*/}"; then
        (cd "$sw_draft/${sw_folder##*/}" && "$@") &&
            mv "$sw_draft/${sw_folder##*/}" "${sw_folder%/*}/" 2>/dev/null
    fi
    [ -d "$sw_folder" ] && sw_erase "$sw_folder".lock* && exit
    sw_erase "$sw_draft"
    rmdir "$sw_lock" 2>/dev/null
    [ -d "$sw_folder" ]
)

# sw_check_out NAME MAKING FUNCTION: the function unpacks the archives.
sw_check_out() {
    [ ! -d "$sw_run_folder/$1" ] || return 0
    # One that is sent after each setup replaces the last, whose name is the same up to the `_`.
    for sw_file in "$sw_run_folder/${1%_*}"_*; do
        case ${sw_file##*/} in "$1"*) ;; *) [ ! -e "$sw_file" ] || sw_erase "$sw_file" ;; esac
    done
    if [ -z "$2" ] || [ "$3" = sw_lack_archives ]; then
        sw_make_once "$sw_run_folder/$1" "$3"
    else
        sw_make_once "$sw_run_folder/$1" sw_copy_original "$@"
    fi
}

# sw_is_shared NAME: another run has a copy of this build, or has the lock for making one.
sw_is_shared() {
    for sw_file in "$sw_home/builds/$1.users"/*/"$1"*; do
        case $sw_file in *".users/${sw_run_folder##*/}/"*) continue ;; esac
        [ ! -e "$sw_file" ] || return 0
    done
    return 1
}

sw_copy_original() {
    sw_original=$sw_home/builds/$1
    sw_take_hold "$1" || return
    if [ -d "$sw_original" ] && ! sw_is_whole "$1" "$2"; then
        if [ -s "$sw_original/seal" ] && sw_is_shared "$1"; then
            echo "sweepd: $sw_original was written to, and another run is still using it"
            return 1
        fi
        sw_erase "$sw_original"
    fi
    sw_make_once "$sw_original" sw_restore "$3" || return
    cp -RPp "$sw_original/src" "$sw_original/built" .
}

# Paths that are baked into a build lead every run to its original. So a task cannot count if that
# was written to while another run had a copy too. The mark tells a run that outlasts the writer.
sw_check_originals() {
    for sw_build in $sw_originals; do
        sw_original=$sw_home/builds/$sw_build
        if sw_is_shared "$sw_build" && ! sw_is_as_sealed "$sw_original"; then
            true >"$sw_original/spoilt"
        fi
        [ ! -e "$sw_original/spoilt" ] || sw_fail spoilt command
    done
} 2>/dev/null

sw_restore() { "$1" && sw_seal . && sw_sync .; }

sw_sync() { [ -z "$sw_is_lasting" ] || sync -f "$1" 2>/dev/null || sync; }

# sw_check_machine NAME: a cluster can give a job another kind of machine than its build had.
sw_check_machine() {
    [ -n "${sw_this_machine-}" ] || sw_this_machine=$(sw_describe_machine)
    read -r sw_value <"$sw_home/builds/$1/machine" || return
    [ "$sw_value" != "$sw_this_machine" ] || return 0
    echo "sweepd: the build was made on $sw_value, and this is $sw_this_machine."
    echo "sweepd: keep the sweep to one kind of machine; if they have all changed, give --rebuild"
    return 1
}

# sw_find_own_code CHECK VARIABLE: sets the variable to the PYTHONPATH that this checkout needs, if
# any. The answer is kept beside the checkout, so only its first task starts a Python.
sw_find_own_code() {
    if [ ! -s "../$1" ]; then
        "$1" "$sw_dir/python-path" || { sw_fail stray stage && return 1; }
        cp "$sw_dir/python-path" "../$1.${sw_root##*/}" && mv "../$1.${sw_root##*/}" "../$1" || return
    fi
    IFS= read -r "$2" <"../$1"
}

# sw_ask_python FILE REQUEST PYTHON...: the first of these that works runs strays.py.
sw_ask_python() {
    sw_file=$1 sw_value=$2
    shift 2
    for sw_word; do
        case $sw_word in \~/*) sw_word=$HOME/${sw_word#*/} ;; esac
        "$sw_word" -Ic 'f""' 2>/dev/null || continue
        exec "$sw_word" -Ic "$sw_strays" "$sw_strays" "$sw_home" "$sw_value" "$sw_file"
    done
    echo >"$sw_file"
}

# sw_begin_build NAME CACHE FUNCTION. Git gets no index and no blobs, which it makes from the files.
sw_begin_build() {
    sw_original=$sw_home/builds/$1
    sw_take_hold "$1" && sw_erase "$sw_original" && mkdir "$sw_original" || return
    sw_cache=$sw_home/caches/$2
    [ -n "$sw_is_lasting" ] || sw_cache=$sw_dir/cache
    mkdir -p "$sw_cache" && touch "$sw_cache" && cd "$sw_original" && "$3" || return
    ! sw_has git || find src -name .git -type d -prune | while IFS= read -r sw_file; do
        (cd "${sw_file%/.git}" && git read-tree HEAD && git add -u)
    done
    return 0
}

# sw_build_task MAKING ARCHIVE POSITION COMMAND...
sw_build_task() {
    [ -z "$sw_stopping" ] || return 0
    sw_making=$1 sw_archive=$2 sw_original=''
    shift 2
    sw_begin_task "$@"
    shift
    if sw_may_go_on; then
        [ -z "$sw_is_lasting" ] || sw_describe_kind >"$sw_dir/kind.before"
        sw_step command measured 1 "$@"
        sw_note_command
    fi
    if sw_may_go_on && ! (sw_keep_build "$sw_dir/out/$sw_archive") >"$sw_dir/keep.log" 2>&1; then
        sw_fail pack outputs
        sw_flush log "$sw_dir/keep.log" 0
        rm -f "$sw_dir/out/$sw_archive"
    fi
    cd "$sw_dir"
    [ -z "$sw_fault" ] || [ -z "$sw_original" ] || sw_erase "$sw_original"
    sw_end_task
}

# A program that a build leaves on a lasting machine would stand in for that of every other build.
# An executor that knew the machine when the run began sets sw_kind, to show earlier changes too.
sw_check_kind() {
    [ -n "$sw_is_lasting" ] || return 0
    sw_describe_kind >"$sw_dir/kind"
    sw_file=$sw_home/kinds/${sw_kind-}
    sw_value=$({
        grep -vxFf "$sw_dir/kind.before" "$sw_dir/kind"
        [ ! -f "$sw_file" ] || grep -vxFf "$sw_dir/kind" "$sw_file"
    } | head -n 1)
    [ -n "$sw_value" ] || return 0
    echo "sweepd: ${sw_value%% *} changed during this run, so its builds would not come from one"
    echo "sweepd: toolchain; run it again, or if the build installs there, install to \$SWEEPD_BUILT"
    return 1
}

sw_keep_build() {
    sw_check_kind && cd "$sw_original" && mkdir -p src built && sw_erase src/.git || return
    # A backend may have linked files of this one job into the folder.
    [ -n "$sw_is_lasting" ] || find src -type l | while IFS= read -r sw_file; do
        case $(readlink "$sw_file") in "$sw_start"/*) rm "$sw_file" ;; esac
    done
    echo "$sw_making" >making && sw_describe_machine >machine &&
        tar -cf "$1" src built making machine || return
    sw_list_secrets
    if [ -n "$sw_secrets" ] && sw_may_hold_secret "$1"; then
        echo "sweepd: the build's files hold a secret, so it cannot be stored; remove that from them"
        return 1
    fi
    sw_measure "$1"
    # A large one is mostly sent over a fast network, which gzip would hold up.
    if [ "$sw_size" -lt 33554432 ]; then
        gzip -1 <"$1" >"$1.gz" && mv "$1.gz" "$1" || return
    fi
    [ -z "$sw_is_lasting" ] || { sw_sync . && sw_seal .; }
}
