//! Runs a user's statements inside the store's transaction, and keeps them from harming it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::ffi::keeping_last_rowid;
use super::format::is_stores_table;
use super::query::Query;
use crate::engine::Sql;
use crate::error::{Error, ErrorKind, Result, panic_text};

thread_local! {
    /// Whether the statements that this thread runs now are a user's.
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Installs the guard on the store's connection.
// The two calls return nothing in older versions of rusqlite. In newer ones they fail only on a
// connection that rusqlite did not open.
pub(super) fn guard(db: &mut Connection) {
    let _ = db.authorizer(Some(|context: AuthContext<'_>| {
        if IS_GUARDED.get() && endangers_store(context.action) {
            Authorization::Deny
        } else {
            Authorization::Allow
        }
    }));
    // If a user's statement rolls the transaction back, their later ones must not commit alone.
    let _ = db.commit_hook(Some(|| IS_GUARDED.get()));
}

/// Runs a user's statements, all or none. Their own failure is [`ErrorKind::RolledBack`].
pub(super) fn run(db: &Connection, statements: Vec<Sql>) -> Result<()> {
    atomically(db, true, || {
        let run = || statements.into_iter().try_for_each(|statements| statements(db));
        let result = catch_unwind(AssertUnwindSafe(run));
        let result = result.unwrap_or_else(|panic| Err(panic_text(&*panic).into()));
        result.map_err(|error| Error::new(ErrorKind::RolledBack, error))
    })
}

/// Runs statements of the store's own, all or none, in the midst of a user's.
pub(super) fn run_ours<T>(db: &Connection, statements: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_guarded = IS_GUARDED.replace(false);
    let result = keeping_last_rowid(db, || atomically(db, false, statements));
    IS_GUARDED.set(was_guarded);
    result
}

fn atomically<T>(db: &Connection, is_guarded: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    db.run("SAVEPOINT ml_user", [])?;
    IS_GUARDED.set(is_guarded);
    let result = work();
    IS_GUARDED.set(false);
    if db.is_autocommit() {
        let cause = result.err().map(|error| error.to_string()).unwrap_or_default();
        let text = format!("a statement made SQLite roll back the whole transaction: {cause}");
        return Err(Error::new(ErrorKind::Engine, text));
    }
    if result.is_err() {
        db.run("ROLLBACK TO ml_user", [])?;
    }
    db.run("RELEASE ml_user", [])?;
    result
}

/// Whether a user's statement could split the transaction, weaken it, or disturb the queues.
fn endangers_store(action: AuthAction<'_>) -> bool {
    use AuthAction::*;
    match action {
        Transaction { .. } | Pragma { .. } | Attach { .. } => true,
        // Later formats may need more names of this kind.
        Savepoint { savepoint_name: name, .. }
        | CreateTable { table_name: name }
        | CreateTempTable { table_name: name }
        | CreateView { view_name: name }
        | CreateTempView { view_name: name } => {
            name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("ml_"))
        }
        CreateIndex { table_name: name, .. }
        | CreateTrigger { table_name: name, .. }
        | CreateTempTrigger { table_name: name, .. }
        | AlterTable { table_name: name, .. }
        | DropTable { table_name: name }
        | DropIndex { table_name: name, .. }
        | Insert { table_name: name }
        | Update { table_name: name, .. }
        | Delete { table_name: name } => is_stores_table(name),
        _ => false,
    }
}
