# shellcheck shell=bash
# The part of tools/dev that needs Python and torch.

readonly python_environment=build-python-env
readonly python=$python_environment/bin/python
# A newer linter may refuse unchanged code.
readonly python_packages=(expecttest hypothesis mypy==2.5.0 numpy pytest ruff==0.17.8 transformers)

# Makes the environment, unless it has these packages. Put one of your own there to use that.
install_python_packages() {
  local wanted="${python_packages[*]}" list=$python_environment/funcol-packages.txt
  if [[ -f $list && $(<"$list") == "$wanted" ]]; then return; fi
  say "installing torch and $wanted in $python_environment"
  # PyPI's torch comes with gigabytes of CUDA, so conda-forge's is preferred.
  if [[ ! -x $python ]] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes -p "$PWD/$python_environment" -c conda-forge \
      python=3.13 pytorch-cpu=2.14 pip >&2
  elif [[ ! -x $python ]]; then
    install_missing python3-venv python3-dev
    python3 -m venv "$python_environment"
  fi
  "$python" -m pip install --quiet torch "${python_packages[@]}" >&2
  echo "$wanted" >"$list"
}

# The folder that holds libtorch's include/ and lib/.
libtorch_prefix() {
  if [[ -d $python_environment/include/ATen ]]; then
    realpath "$python_environment"
  else
    realpath "$python_environment"/lib/python3.*/site-packages/torch | head -n 1
  fi
}

# install_backend [CMAKE_OPTION...]; with the options of build/, ccache has most of the objects.
install_backend() {
  install_python_packages
  CMAKE_GENERATOR=Ninja CMAKE_ARGS="-DCMAKE_CXX_COMPILER_LAUNCHER=ccache --no-warn-unused-cli ${*@Q}" \
    "$python" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall . >&2
}

# run_python_tests [PYTEST_OPTION...]; some of them run `funcol`, `copy_checkpoint` and `example_gpt2`.
run_python_tests() { PATH=$PWD/build/bin:$PWD/build/tests/bin:$PATH "$python" -m pytest --quiet "$@"; }

# lint_python FILE...
lint_python() {
  "$python" -m ruff check --quiet "$@" && "$python" -m ruff format --quiet --diff "$@" &&
    "$python" -m mypy --no-error-summary
}
