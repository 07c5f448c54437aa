#!/bin/sh
# Lints and checks the format of all Python in the repository, and type-checks the worker's source.
set -eu
cd "$(dirname "$0")/.."

ruff=0.17.9
mypy=2.5.0
tools="${XDG_CACHE_HOME:-$HOME/.cache}/claimcheck/ruff-$ruff-mypy-$mypy"
if [ ! -e "$tools/installed" ]; then
  python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check "ruff==$ruff" "mypy==$mypy"
  touch "$tools/installed"
fi

"$tools/bin/ruff" check --config worker/pyproject.toml .
# protocol.py is the lowest layer, so it imports nothing else from the package.
"$tools/bin/ruff" check --isolated --target-version py312 --select TID251 worker/claimcheck_worker/protocol.py \
  --config 'lint.flake8-tidy-imports.banned-api.claimcheck_worker.msg = "protocol.py must not import the package."'
"$tools/bin/ruff" format --check --config worker/pyproject.toml .

python=$(node -e \
  "import('./harness/backend/worker/environment.ts').then((m) => m.resolveWorkerPython()).then(console.log)")
"$tools/bin/mypy" --config-file worker/pyproject.toml --python-executable "$python" worker/claimcheck_worker
