# Only the cards that Slurm gave. Where it does not tell which they are, the container gets all that it may open.
if [ -n "$cards_from" ] && [ -n "${!cards_from}" ]; then
  IFS=, read -ra card_numbers <<<"${!cards_from}"
else
  # Slurm sets no variable for most kinds of card. It shows them as "Nodes=n[1-2] ... GRES=npu:2(IDX:0-1)".
  details=$(scontrol --details show job "$SLURM_JOB_ID") || refuse "no answer: scontrol fails on $HOSTNAME"
  while read -r nodes rest; do
    [[ $nodes = Nodes=* ]] || continue
    scontrol show hostnames "${nodes#Nodes=}" | grep -qxF "$SLURMD_NODENAME" || continue
    for range in $(grep -oE "[=,]$gres(:[^(,]*)?\(IDX:[0-9,-]+" <<<"$rest" | sed "s/.*IDX://; s/,/ /g"); do
      card_positions+=($(seq "${range%-*}" "${range#*-}"))
    done
  done <<<"$details"
fi
