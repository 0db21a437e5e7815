#!/usr/bin/env bash
# Rewrite requirements/*.txt from pyproject.toml. Needs uv. Versions stay as they are unless
# told otherwise: `make lock ARGS=--upgrade`.
set -euo pipefail
cd "$(dirname "$0")/.."

lock() {
    local name=$1
    shift
    uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-annotate \
        --custom-compile-command "make lock" --output-file "requirements/$name.txt" "$@" >/dev/null
}

python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' | lock build - "$@"

# The tests' lock decides every version, so what ships is what was tested.
lock tools pyproject.toml --all-extras --group={bench,example,fuzz,lint,optimisers,test} "$@"
tested=(pyproject.toml --constraints requirements/tools.txt)
lock worker "${tested[@]}" --extra postgres --excludes <(printf "bcrypt\nhttpx\nwcmatch\n")
lock gateway "${tested[@]}" --extra gateway
lock client "${tested[@]}" --extra mcp
