# The shop's commands, which behave as bodies.py does. $1 is how it is run, and $2 a poll's folder.
field() {
    case $job in
    *\"$1\":*) value=${job#*\"$1\":}; value=${value%%[,\}]*}; value=${value# }; value=${value#\"}; value=${value%\"} ;;
    *) value=$2 ;;
    esac
}
note() { echo "$@" >>"$CHAOS_LEDGER"; }
reply() { echo "$FUSEE_REPLY" "$1"; }

work() {
    field id "$FUSEE_JOB_ID"; id=$value
    field attempt "$FUSEE_ATTEMPT"; attempt=$value
    field ticket -; ticket=$value
    field key 0; key=$value
    field act ok; act=$value
    stretch=$((stretch + 1))
    copy=$id.$attempt.$$.$stretch
    note begin "$copy" "$CHAOS_NODE"
    note does "$copy" "$SHOP_TASK" "$ticket" "$key" "$(date +%s.%N)"
    case $act.$attempt in
    fails.*) reply '{"abort": "it fails on purpose"}'; return ;;
    flaky.1) reply '{"error": "it fails on purpose"}'; return ;;
    snoozes.1) reply '{"snooze": 90}'; return ;;
    hangs.1) for _ in $(seq 300); do sleep 0.2; note step "$copy"; done ;;
    task-*) reply '{"enqueue": {"task": "'"$act"'", "args": {"ticket": "from-'"$copy"'", "key": 1, "act": "ok"}}}' ;;
    slow.*) for _ in 1 2; do sleep 0.2; note step "$copy"; done ;;
    esac
    if [ -n "$2" ]; then rm -f "$2/$ticket"; fi
    note end "$copy"
    if [ "$1" = loop ]; then reply '{"idle": true}'; else reply '{"result": null}'; fi
}

case $1 in
resident) while read -r job; do work "$@"; done ;;
poll) for row in $(ls "$2"); do echo "{\"ticket\": \"$row\", \"key\": $((${row##*-} % 10 % 3))}"; done ;;
*) read -r job; work "$@" ;;
esac
