# The script of dnf and yum: see PackageManager.
work=/.envbuild
export LC_ALL=C
mkdir -p $work/packages
program=$(command -v dnf || command -v yum)
if [ -f $work/mirror.sed ]; then
  own=$(grep -lEf $work/own-archive /etc/yum.repos.d/*.repo)
  [ -n "$own" ] || { echo "Error: dnf.mirror has nothing to replace in this base; name the mirror in dnf.repos"; exit 1; }
  sed -Ei -f $work/mirror.sed $own
fi

# dnf downloads a package alone only with a plugin. So `download` is `install` too, with the other locked files given.
shift
for rpm in $work/given/*.rpm; do
  [ ! -f "$rpm" ] || set -- "$@" "$rpm"
done
[ ! -f $work/options ] || set -- "$(cat $work/options)" "$@"
[ -z "$OFFLINE" ] || set -- '--disablerepo=*' "$@"
# A broken repository matters only if a package is in no other repository. A missing package always matters.
set -- -y --setopt=cachedir=$work/cache --setopt=install_weak_deps=0 --setopt=localpkg_gpgcheck=0 \
  '--setopt=*.skip_if_unavailable=1' --setopt=strict=1 "$@"
case $program in
  */yum) set -- --setopt=skip_missing_names_on_install=0 "$@" ;;
esac
"$program" install --downloadonly --downloaddir=$work/packages "$@" || exit
case $program in
  # yum 3 checks signatures only when it installs.
  */yum) "$program" install "$@" || exit ;;
esac

for rpm in $work/packages/*.rpm $work/given/*.rpm; do
  [ -f "$rpm" ] || continue
  printf 'package\t%s\t' "${rpm##*/}"
  rpm -qp --nosignature --qf '%{NAME}\t%{VERSION}-%{RELEASE}\t%{ARCH}\n' "$rpm" || exit
done
