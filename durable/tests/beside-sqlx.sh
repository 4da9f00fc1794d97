#!/usr/bin/env bash
# Builds and runs a program that uses sqlx 0.8 and a store on one database. Cargo must then pick
# the oldest rusqlite that the crate accepts, so the program is no part of the workspace.
set -euo pipefail

crate=$(cd "$(dirname "$0")/.." && pwd)
program=$crate/../target/beside-sqlx
mkdir -p "$program/src"
cp "$crate/tests/beside-sqlx/program.rs" "$program/src/main.rs"
cat >"$program/Cargo.toml" <<'END'
[package]
name = "beside-sqlx"
edition = "2024"

[workspace]

[dependencies]
message-loop-durable = { path = "../../durable" }
sqlx = { version = "0.8", default-features = false, features = ["sqlite"] }
futures-lite = "2"
tempfile = "3"

[profile.dev]
debug = false
END
cargo run -q --manifest-path "$program/Cargo.toml"
