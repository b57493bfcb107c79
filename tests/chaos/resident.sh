# A resident command. It takes a job's fields from the line, since sh has no JSON.
field() {
    value=${job#*\"$1\":}
    value=${value%%[,\}]*}
}
loop='for _ in $(seq "$3"); do sleep 0.05; echo "$1 $2" >>"$CHAOS_LEDGER"; done'

while read -r job; do
    field id; id=$value
    field attempt; attempt=$value
    field steps; steps=$((attempt == 1 || value < 6 ? value : 6))
    copy=$id.$attempt.$$
    echo "begin $copy $CHAOS_NODE" >>"$CHAOS_LEDGER"
    case $attempt.$job in
    1.*'"fails":true'*)  # The child must be gone before the retry, which comes at once.
        setsid sh -c "$loop" child stray "$copy" 40 &
        echo "$FUSEE_REPLY" '{"error": "the first attempt fails", "retry_after": 0}'
        continue
        ;;
    esac
    reply='{"result": null}'  # with no result, so that it is recorded in bulk
    if [ "$steps" -gt 0 ]; then
        # Whichever attempt succeeds, the store must have this ticket once.
        further='{"task": "quick", "args": {"ticket": "after-'$id'"}}'
        echo "$FUSEE_REPLY" "{\"enqueue\": $further}"
        sh -c "$loop" child step "$copy" "$steps"
        reply="{\"result\": \"$copy\"}"
    fi
    echo "end $copy" >>"$CHAOS_LEDGER"
    echo "$FUSEE_REPLY" "$reply"
done
