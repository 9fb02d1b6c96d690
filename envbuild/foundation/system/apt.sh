# The script of apt: see PackageManager.
work=/.envbuild
export DEBIAN_FRONTEND=noninteractive LC_ALL=C
lists=$(find /etc/apt -name '*.list' -o -name '*.sources')
if [ -f $work/mirror.sed ] && [ -n "$lists" ]; then
  sed -Ei -f $work/mirror.sed $lists
fi
mkdir -p /etc/apt/sources.list.d $work/packages/partial
for repository in $work/repositories/*; do
  [ -d "$repository" ] || continue
  read -r url rest < "$repository/source"
  # apt refuses one repository under two keys, so the matrix's entry replaces the base's.
  for list in $lists; do
    awk -v url="$url" -v suite="${rest%% *}" -f $work/without-source.awk "$list" > $work/list && cp $work/list "$list"
  done
  options=$(cat "$repository/options")
  if [ -f "$repository/key" ]; then
    mkdir "$repository/keys"
    dpkg-deb -x "$repository/key" "$repository/keys" 2>/dev/null || cp "$repository/key" "$repository/keys/key.gpg"
    keys=
    for key in $(find "$repository/keys" -type f \( -name '*.gpg' -o -name '*.asc' -o -name '*.key' -o -name '*.pub' \)); do
      # apt goes by the ending.
      if grep -q 'BEGIN PGP' "$key"; then named=$key.asc; else named=$key.gpg; fi
      cp "$key" "$named"
      keys=${keys:+$keys,}$named
    done
    [ -n "$keys" ] || { echo "E: the key package of $url holds no key file; set the repository's key"; exit 1; }
    options="[signed-by=$keys]"
  fi
  echo "deb $options $url $rest" >> /etc/apt/sources.list.d/envbuild.list
done
apt_get() {
  apt-get -q -o APT::Sandbox::User=root -o Acquire::Retries=2 -o Dir::Cache::archives=$work/packages "$@"
}
# A broken repository matters only if a package is in no other repository.
[ -n "$OFFLINE" ] || apt_get update
action=$1
shift
if [ "$action" = download ]; then
  cd $work/packages && apt_get download "$@" || exit
else
  for deb in $work/given/*.deb; do
    [ ! -f "$deb" ] || set -- "$@" "$deb"
  done
  apt_get install -y --download-only --no-install-recommends --no-remove --allow-downgrades \
    --allow-change-held-packages "$@" || exit
fi
for deb in $work/packages/*.deb $work/given/*.deb; do
  [ ! -f "$deb" ] || dpkg-deb -W --showformat "package\t${deb##*/}\t\${Package}\t\${Version}\t\${Architecture}\n" "$deb"
done
