# A command with two children: one stays in its process group, and one leaves its session.
copy=$FUSEE_JOB_ID.$FUSEE_ATTEMPT.$$
steps=$((FUSEE_ATTEMPT == 1 ? 16 : 2))
loop='for _ in $(seq "$3"); do sleep 0.25; echo "$1 $2" >>"$CHAOS_LEDGER"; done'

echo "begin $copy $CHAOS_NODE" >>"$CHAOS_LEDGER"
sh -c "$loop" child step "$copy" "$steps" &
setsid sh -c "$loop" child stray "$copy" "$steps" &
wait
echo "end $copy" >>"$CHAOS_LEDGER"
