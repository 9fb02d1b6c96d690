# The cards of this host, in the order of their numbers.
shopt -s nullglob
present=()
for prefix in "${card_nodes[@]}"; do
  present=("$prefix"[0-9] "$prefix"[0-9][0-9] "$prefix"[0-9][0-9][0-9])
  [ ${#present[@]} = 0 ] || break
done
# Apptainer itself would go on without them, even with --nv.
[ ${#present[@]} != 0 ] || refuse "no card: $HOSTNAME has no ${card_nodes[0]}N"

for position in "${card_positions[@]}"; do
  [ -n "${present[position]}" ] || refuse "no card: Slurm gave card $position, and $HOSTNAME has only ${present[*]}"
  card_numbers+=("${present[position]#"$prefix"}")
done

visible_cards=()
if [ -n "$nv" ]; then
  # This binds every card, so only the variable chooses among them.
  options+=(--nv)
  visible_cards=("${card_numbers[@]}")
else
  [ ${#card_numbers[@]} != 0 ] || card_numbers=("${present[@]#"$prefix"}")
  for number in "${card_numbers[@]}"; do
    [ -e "$prefix$number" ] || refuse "no card: $HOSTNAME has no $prefix$number"
    binds+=("$prefix$number" "$prefix$number" rw)
    # A container numbers the cards that it has from 0.
    visible_cards+=("${#visible_cards[@]}")
  done
fi
if [ -n "$visible" ] && [ ${#visible_cards[@]} != 0 ]; then
  # It goes first, so that a value from the user wins.
  variables=("$visible=$(IFS=,; echo "${visible_cards[*]}")" "${variables[@]}")
fi

# bind_matches MODE PATTERN...
bind_matches() {
  local mode=$1 IFS= path
  shift
  for path in $@; do
    [ ! -e "$path" ] || binds+=("$path" "$path" "$mode")
  done
}
bind_matches rw "${devices[@]}"
bind_matches ro "${driver_files[@]}"
