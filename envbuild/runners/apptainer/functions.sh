# Slurm passes on the variables of the host that started the job, and bash would keep this one.
HOSTNAME=$(uname -n)
refuse() {
  echo "envbuild: cannot start: $*" >&2
  exit 3
}
command -v apptainer >/dev/null || refuse "no apptainer: $HOSTNAME has none on PATH"
[ -r "$sif" ] || refuse "no SIF: $HOSTNAME cannot read $sif"
