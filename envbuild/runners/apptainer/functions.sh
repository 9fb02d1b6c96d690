refuse() {
  echo "envbuild: cannot start: $*" >&2
  exit 3
}
command -v apptainer >/dev/null || refuse "no apptainer: $HOSTNAME has none on PATH"
[ -r "$sif" ] || refuse "no SIF: $HOSTNAME cannot read $sif"
