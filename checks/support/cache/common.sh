# What the cache's checks against outside programs share. Source it from the repository's root.
# EDDYLINE names the program to test; without it, a debug build is made.
SUITES=$PWD/.suites
export PYTHONPATH=$PWD/checks/support
mkdir -p "$SUITES"
if [ -z "${EDDYLINE:-}" ]; then
  cargo build --quiet -p eddyline-cli
  EDDYLINE=$PWD/target/debug/eddyline
fi
servers=()
trap stop_servers EXIT

free_port() {
  python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

await_port() {
  for _ in $(seq 200); do
    (: > "/dev/tcp/127.0.0.1/$1") 2> /dev/null && return
    sleep 0.05
  done
  echo "nothing listens on port $1" >&2
  return 1
}

# start_cache PORT [SETTING...]
start_cache() {
  # shellcheck disable=SC2086
  "$EDDYLINE" kv --save "" --port "$@" ${KV_FLAGS:-} 2>> "$SUITES/kv.log" &
  servers+=($!)
  await_port "$1"
}

stop_servers() {
  [ ${#servers[@]} = 0 ] || { kill "${servers[@]}" 2> /dev/null; wait "${servers[@]}"; } || true
  servers=()
}

# conda_package NAME=VERSION: installs it once, and puts its programs on the PATH.
conda_package() {
  local prefix=$SUITES/${1/=/-}
  [ -d "$prefix/bin" ] || micromamba create -q -y -p "$prefix" -c conda-forge "$1" > /dev/null
  PATH=$prefix/bin:$PATH
}

# Sets PYTHON to an interpreter that has the clients.
python_clients() {
  PYTHON=$SUITES/cache-python/bin/python
  [ -x "$PYTHON" ] || python3 -m venv "$SUITES/cache-python"
  "$PYTHON" -m pip install -q --disable-pip-version-check redis django-redis
}
