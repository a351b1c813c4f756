# shellcheck shell=bash
# What checks ask of a command.

# expect OUTPUT COMMAND...
expect() {
  local wanted=$1 found
  shift
  found=$("$@")
  [[ $found == "$wanted" ]] || { echo "expected '$wanted' and found '$found' from $*"; exit 1; }
}

# expect_failure WORDS COMMAND...
expect_failure() {
  local wanted=$1 found
  shift
  if found=$("$@" 2>&1) || [[ $found != *"$wanted"* ]]; then
    echo "expected a failure with '$wanted' and found '$found' from $*"
    exit 1
  fi
}
