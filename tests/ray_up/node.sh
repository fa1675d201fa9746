#!/usr/bin/env bash
# One machine at 127.0.0.$1: its own processes, home and temporary folders, and an sshd.
set -euo pipefail
home=/mnt/node$1 venv=/mnt/node$1/.mmt-grid/venv
hostname "node$1"
mkdir -p "$home"
sed -E "s|^(root:([^:]*:){4})[^:]*|\1$home|" /etc/passwd > "$home/passwd"
mount --bind "$home/passwd" /etc/passwd
echo "127.0.0.$1 node$1" | cat /etc/hosts - > "$home/hosts"
mount --bind "$home/hosts" /etc/hosts

# There is no package index here, so the node's environment links to the checkout's packages.
python -m venv --without-pip "$venv"
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
theirs="$(python -c "$packages")" ours="$("$venv/bin/python" -c "$packages")"
for entry in "$theirs"/*; do
  case ${entry##*/} in
    *mmt_grid* | __pycache__) ;;
    *.dist-info) cp -r "$entry" "$ours" ;;  # uv does not see one that is a link
    *) ln -s "$entry" "$ours" ;;
  esac
done
ln -s "$(command -v uv)" "$venv/bin/uv"
for tool in pip ray mlflow; do
  sed "1s|.*|#!$venv/bin/python|" "$(command -v $tool)" > "$venv/bin/$tool"
  chmod +x "$venv/bin/$tool"
done
echo 'export PIP_NO_INDEX=1 UV_NO_BUILD_ISOLATION=1 TMPDIR=/var/tmp' > "$home/.bashrc"

mount -t tmpfs tmpfs /var/tmp
"$(command -v sshd)" -D -f /dev/null -h ~/.ssh/id_ed25519 -o "ListenAddress 127.0.0.$1" \
  -o "AuthorizedKeysFile $HOME/.ssh/id_ed25519.pub" -o "StrictModes no" -o "UsePAM no" &
wait
