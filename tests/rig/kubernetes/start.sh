#!/bin/bash
# Runs the cluster whose files cluster.py has written into the current folder.
# It is the first process of a PID namespace, so that killing it ends every pod too.
set -eu
here=$(dirname "$(readlink -f "$0")")
source ./settings
export KUBECONFIG=$PWD/admin.conf

until_it_works() { until "$@" >/dev/null 2>&1; do sleep 0.3; done; }

start_node() {
  cd "$1"
  hostname "$1"
  # Paths that containerd and the kubelet take for their own.
  mount -t tmpfs tmpfs /run
  mount --bind lib /var/lib
  mount --bind log /var/log
  mount --make-rshared /
  # The kubelet sets these for the whole machine, so it is shown copies.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat "/proc/sys/$setting" >"copy-of-${setting##*/}"
    mount --bind "copy-of-${setting##*/}" "/proc/sys/$setting"
  done
  containerd --config containerd.toml >containerd.log 2>&1 &
  until_it_works ctr --address containerd.sock --namespace k8s.io images import ../pause.tar
  kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" >kubelet.log 2>&1 &
  until_it_works test -S /var/lib/kubelet/device-plugins/kubelet.sock
  "$python" "$here/device_plugin.py" >plugin.log 2>&1 &
  wait
}

if [ $# = 1 ]; then
  start_node "$1"
fi

mount --bind hosts /etc/hosts
# The pods' bridge has a network namespace of its own, and the machine's network stays as it is.
unshare --net="$PWD/pod-network" true

etcd --data-dir etcd --unsafe-no-fsync --listen-peer-urls "http://127.0.0.1:$peer_port" \
  --listen-client-urls "$etcd" --advertise-client-urls "$etcd" >etcd.log 2>&1 &
kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --secure-port "$api_port" \
  --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 127.9.0.0/24 \
  --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-issuer https://rig --service-account-key-file tls.key --service-account-signing-key-file tls.key \
  --kubelet-client-certificate tls.crt --kubelet-client-key tls.key --kubelet-preferred-address-types Hostname \
  --audit-policy-file audit.json --audit-log-path audit.log --enable-priority-and-fairness=false >api.log 2>&1 &
until_it_works kubectl get --raw /readyz

client=(--kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false --kube-api-qps 500 --kube-api-burst 500)
kube-controller-manager "${client[@]}" --root-ca-file tls.crt --flex-volume-plugin-dir "$PWD/flex" \
  --service-account-private-key-file tls.key >controllers.log 2>&1 &
kube-scheduler "${client[@]}" >scheduler.log 2>&1 &
for node in $nodes; do
  unshare --mount --uts "$0" "$node" &
done
wait
