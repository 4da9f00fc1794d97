//! The open transaction, as jobs see it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::file::{damaged, sql_error};
use crate::engine::Sql;
use crate::error::{Error, ErrorKind, Result, panic_text};

pub(super) fn millis(period: Duration) -> i64 {
    period.as_millis() as i64
}

/// A count or an offset as SQLite can take it.
pub(super) fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) struct Tx {
    pub db: Connection,
    /// When the transaction began, in milliseconds since 1970.
    pub now: i64,
    runs_users_sql: Arc<AtomicBool>,
}

impl Tx {
    pub fn new(mut db: Connection) -> Result<Self> {
        db.set_prepared_statement_cache_capacity(128);
        let runs_users_sql = Arc::new(AtomicBool::new(false));
        let is_guarding = runs_users_sql.clone();
        let guard = move |context: AuthContext<'_>| {
            if is_guarding.load(Ordering::Relaxed) && endangers_store(context.action) {
                Authorization::Deny
            } else {
                Authorization::Allow
            }
        };
        db.authorizer(Some(guard)).map_err(sql_error)?;
        // If a user's statement rolls the transaction back, their later ones must not commit alone.
        let vetoes = runs_users_sql.clone();
        db.commit_hook(Some(move || vetoes.load(Ordering::Relaxed))).map_err(sql_error)?;
        Ok(Self { db, now: 0, runs_users_sql })
    }

    pub fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE", [])?;
        self.now = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        // A clock that was put back a year must not add a year to each lease and back-off.
        let (latest,): (i64,) = self.one("SELECT latest FROM ml_clock", [])?;
        if self.now < latest {
            let shift = "UPDATE ml_heads SET due = max(due - ?, 1) WHERE due > 0";
            self.execute(shift, [latest - self.now])?;
            self.due_in(Duration::ZERO)?;
        }
        Ok(())
    }

    /// The time at which a period that starts now is sure to have passed.
    pub fn due_in(&self, period: Duration) -> Result<i64> {
        self.execute("UPDATE ml_clock SET latest = ?1 WHERE latest != ?1", [self.now])?;
        Ok(self.now + millis(period) + if period.is_zero() { 0 } else { 2 })
    }

    /// Runs a statement, and returns how many rows it changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.db.prepare_cached(sql).and_then(|mut sql| sql.execute(params)).map_err(sql_error)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.db.prepare_cached(sql);
        statement.and_then(|mut sql| sql.query_map(params, read)?.collect()).map_err(sql_error)
    }

    /// The first row of a query, as a tuple.
    pub fn first<T>(&self, sql: &str, params: impl Params) -> Result<Option<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let statement = self.db.prepare_cached(sql);
        let row = statement.and_then(|mut sql| sql.query_row(params, |row| T::try_from(row)));
        row.optional().map_err(sql_error)
    }

    /// Like [`first`](Self::first), for a row that a sound store has.
    pub fn one<T>(&self, sql: &str, params: impl Params) -> Result<T>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        self.first(sql, params)?.ok_or_else(|| damaged("a row is missing"))
    }

    /// Runs a user's statements, all or none. Their own failure is [`ErrorKind::RolledBack`].
    pub fn run_users_sql(&self, statements: Vec<Sql>) -> Result<()> {
        self.execute("SAVEPOINT ml_user", [])?;
        self.runs_users_sql.store(true, Ordering::Relaxed);
        let run = || statements.into_iter().try_for_each(|statements| statements(&self.db));
        let result = catch_unwind(AssertUnwindSafe(run));
        self.runs_users_sql.store(false, Ordering::Relaxed);

        let result = result.unwrap_or_else(|panic| Err(panic_text(&*panic).into()));
        if self.db.is_autocommit() {
            let cause = result.err().map(|error| error.to_string()).unwrap_or_default();
            let text =
                format!("a user's SQL made SQLite roll back the shared transaction: {cause}");
            return Err(Error::new(ErrorKind::Engine, text));
        }
        if result.is_err() {
            self.execute("ROLLBACK TO ml_user", [])?;
        }
        self.execute("RELEASE ml_user", [])?;
        result.map_err(|error| Error::new(ErrorKind::RolledBack, error))
    }
}

/// Whether a user's statement could split the transaction, weaken it, or disturb the queues.
fn endangers_store(action: AuthAction<'_>) -> bool {
    use AuthAction::*;
    match action {
        Transaction { .. } | Pragma { .. } | Attach { .. } => true,
        Savepoint { savepoint_name: name, .. }
        | CreateTable { table_name: name }
        | CreateTempTable { table_name: name }
        | CreateView { view_name: name }
        | CreateIndex { table_name: name, .. }
        | CreateTrigger { table_name: name, .. }
        | AlterTable { table_name: name, .. }
        | DropTable { table_name: name }
        | DropIndex { table_name: name, .. }
        | Insert { table_name: name }
        | Update { table_name: name, .. }
        | Delete { table_name: name } => {
            name.get(..3).is_some_and(|s| s.eq_ignore_ascii_case("ml_"))
        }
        _ => false,
    }
}
