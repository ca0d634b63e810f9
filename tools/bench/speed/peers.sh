# shellcheck shell=bash
# Installs and starts the MPI libraries that funcol is compared with. `run` sources this file.

declare -rA peer_names=([mpich]=MPICH [openmpi]='Open MPI' [impi_rt]='Intel MPI')
readonly peer_cache=${XDG_CACHE_HOME:-$HOME/.cache}/funcol/bench

# peer_title PEER: its name and version. Fails if it is not installed.
peer_title() {
  local records=("$peer_cache/$1/conda-meta/$1"-[0-9]*.json)
  [[ -f ${records[0]} ]] || return 1
  local version=${records[0]##*/"$1"-}
  echo "${peer_names[$1]} ${version%%-*}"
}

# install_peer PEER LOG: does nothing if PEER is installed. If it fails, it prints why.
install_peer() {
  peer_title "$1" >/dev/null && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba, which installs it from conda-forge, is not on the PATH"
    return 1
  fi
  echo "Installing ${peer_names[$1]} in $peer_cache/$1" >&2
  micromamba create --quiet --yes --prefix "$peer_cache/$1" --override-channels \
    --channel conda-forge "$1" &>"$2" && peer_title "$1" >/dev/null && return
  echo "the package $1 could not be installed; see $2"
  return 1
}

# prepare_peer PEER SOURCES OUT: builds the worker OUT/PEER. If it fails, it prints why.
prepare_peer() {
  local home=$peer_cache/$1 log=$3/$1.log headers_from=$1
  # Intel's runtime package has no headers, but it has MPICH's ABI.
  [[ $1 != impi_rt ]] || headers_from=mpich
  install_peer "$1" "$log" && install_peer "$headers_from" "$log" || return 1
  local -r headers=$peer_cache/$headers_from/include
  if ! "${CXX:-c++}" -std=c++20 -O3 -I "$2/../.." -isystem "$headers" "$2"/{mpi_,}worker.cc \
    "$home/lib/libmpi.so" -Wl,-rpath,"$home/lib" -o "$3/$1" &>"$log"; then
    echo "its worker could not be built; see $log"
    return 1
  fi
}

# peer_launcher PEER RANKS shm|tcp: prints the words, one a line, that start a program on this host.
# All traffic, the launchers' too, stays in shared memory or on loopback.
peer_launcher() {
  local home=$peer_cache/$1 words=(env) oversubscribed=$(($2 > $(nproc)))
  local hydra=(-launcher fork -hosts 127.0.0.1 -iface lo -n "$2")
  case $1-$3 in
    openmpi-shm) words+=('OMPI_MCA_btl=self,sm') ;;
    openmpi-tcp) words+=('OMPI_MCA_btl=self,tcp' OMPI_MCA_btl_tcp_if_include=lo) ;;
    mpich-shm) words+=('UCX_TLS=self,sm') ;;
    mpich-tcp) words+=(MPIR_CVAR_NOLOCAL=1 'UCX_TLS=self,tcp' UCX_NET_DEVICES=lo) ;;
    impi_rt-shm) words+=(I_MPI_FABRICS=shm) ;;
    impi_rt-tcp)
      words+=(I_MPI_FABRICS=ofi I_MPI_COLL_INTRANODE=pt2pt FI_PROVIDER=tcp FI_TCP_IFACE=lo
        FI_PROVIDER_PATH="$home/lib")
      ;;
  esac
  # Ranks that share a core must yield it while they wait.
  case $1 in
    openmpi)
      words+=(OMPI_MCA_pml=ob1 OMPI_MCA_mpi_yield_when_idle="$oversubscribed"
        "$home/bin/mpirun" --allow-run-as-root --oversubscribe -n "$2")
      ;;
    mpich) words+=("$home/bin/mpiexec" -bind-to core "${hydra[@]}") ;;
    impi_rt)
      ((!oversubscribed)) || words+=(I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1)
      words+=(PATH="$home/bin:$PATH" "$home/bin/mpiexec.hydra" "${hydra[@]}")
      ;;
  esac
  printf '%s\n' "${words[@]}"
}
