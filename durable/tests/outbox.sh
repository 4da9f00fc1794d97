#!/usr/bin/env bash
# Runs the outbox example as a user would, on lines that are awkward to carry.
set -euo pipefail

directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
outbox() { cargo run -q --all-features -p message-loop-durable --example outbox -- "$directory/store" "$1"; }
lines() { printf 'crlf\r\n\n\xff\0binary\n'; seq 500; }

lines | outbox send | cmp - <(lines)
outbox status | diff - <(cat <<'END'
TOPIC   KEPT  DELAYED  GROUP  BACKLOG  IN FLIGHT  DEAD  OLDEST  LAST ERROR
outbox  503   0        -      -        -          -     -       -
END
)
# An output that is full fails the first line, which stays in the store.
outbox drain >/dev/full 2>/dev/null && exit 1
outbox status | grep -E '^outbox +503 +0 +drain +503 +0 +0 +[0-9]+ (s|min) +it was dropped' >/dev/null
outbox drain | cmp - <(lines)
outbox drain | cmp - /dev/null
