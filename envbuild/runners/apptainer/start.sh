# Each bind is a source, a target and a mode. Apptainer reads --mount as CSV, so a path may hold commas.
for ((index = 0; index < ${#binds[@]}; index += 3)); do
  source=${binds[index]} target=${binds[index + 1]}
  [ -e "$source" ] || refuse "no such path: $HOSTNAME has no $source"
  mount="type=bind,\"source=${source//\"/\"\"}\",\"destination=${target//\"/\"\"}\""
  [ "${binds[index + 2]}" = rw ] || mount+=,ro
  options+=(--mount "$mount")
done

# /tmp and the home are empty folders on disk. By default, Apptainer would give them 64 MB in all.
scratch=$(mktemp -d) && mkdir "$scratch/home" || refuse "no scratch folder: $HOSTNAME cannot write to ${TMPDIR:-/tmp}"
remove_scratch() {
  chmod -R u+rwX "$scratch"
  rm -rf "$scratch"
}
trap remove_scratch EXIT
options+=(--workdir "$scratch" --home "$scratch/home:/home/envbuild")
options+=(--containall --no-mount hostfs --no-eval --no-umask --no-privs --writable-tmpfs)

environment=("TMPDIR=$scratch")
for name in "${host_variables[@]}"; do
  [ -z "${!name}" ] || environment+=("$name=${!name}")
done
for variable in "${variables[@]}"; do
  environment+=("APPTAINERENV_$variable")
done

# It runs in the background, so that signals are passed on while the script waits.
(
  trap - INT QUIT
  exec env -i "${environment[@]}" apptainer --quiet exec "${options[@]}" "$sif" "${command[@]}"
) <&0 &
container=$!
trap "kill $container 2>/dev/null" TERM HUP
# A terminal sends these to the container itself.
trap : INT QUIT
while true; do
  wait $container
  status=$?
  kill -0 $container 2>/dev/null || exit $status
done
