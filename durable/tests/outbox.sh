#!/usr/bin/env bash
# Runs the outbox example as a user would, on lines that are awkward to carry.
set -euo pipefail

directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
outbox() { cargo run -q --all-features -p message-loop-durable --example outbox -- "$directory/store" "$1"; }
lines() { printf 'crlf\r\n\n\xff\0binary\n'; seq 500; }

lines | outbox send | cmp - <(lines)
outbox drain | cmp - <(lines)
outbox drain | cmp - /dev/null
