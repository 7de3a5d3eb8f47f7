# Sourced by each shim on PATH. Restores a hook that the command dropped, as in
# `PYTHONPATH=src pytest`, or starts a relay, and then executes the real program.
# Variable names have a prefix because assigning to an exported variable would change the environment.
_lw_name=${0##*/}
_lw_shim_directory=${0%/*}
_lw_hooks=${_lw_shim_directory%/shims/*}

# Remove the shim from PATH: Python locates itself through PATH, and version managers would re-enter the shim.
_lw_remaining_path=$PATH:
_lw_path=
while [ -n "$_lw_remaining_path" ]; do
    _lw_entry=${_lw_remaining_path%%:*}
    _lw_remaining_path=${_lw_remaining_path#*:}
    [ "$_lw_entry/$_lw_name" -ef "$0" ] || _lw_path=$_lw_path$_lw_entry:
done
PATH=${_lw_path%:}

if [ -n "${LOOMWORK_REPORT_DIR-}" ]; then
    case $_lw_name in
    mvn)
        exec "$LOOMWORK_REPORT_PYTHON" -I -S "$_lw_hooks/python/relay.py" mvn "$@"
        ;;
    rspec | bundle | rake)
        case ${SPEC_OPTS-} in
        *"$LOOMWORK_REPORT_RSPEC"*) ;;
        *) export SPEC_OPTS="${SPEC_OPTS-}$LOOMWORK_REPORT_RSPEC" ;;
        esac
        ;;
    go | cargo)
        case " $* " in
        *" test "* | *" t "* | *" nextest "*)
            exec "$LOOMWORK_REPORT_PYTHON" -I -S "$_lw_hooks/python/relay.py" "$_lw_name" "$@"
            ;;
        esac
        ;;
    bun)
        exec "$LOOMWORK_REPORT_PYTHON" -I -S "$_lw_hooks/python/relay.py" bun "$@"
        ;;
    node)
        case ${NODE_OPTIONS-} in
        *"$LOOMWORK_REPORT_NODE"*) ;;
        *) export NODE_OPTIONS="${NODE_OPTIONS-}$LOOMWORK_REPORT_NODE" ;;
        esac
        ;;
    *)
        case ${PYTHONPATH-} in
        "$_lw_hooks/python" | "$_lw_hooks/python":*) ;;
        *) export PYTHONPATH="$_lw_hooks/python${PYTHONPATH:+:$PYTHONPATH}" ;;
        esac
        ;;
    esac
fi
exec "$_lw_name" "$@"
