//! Shorthands for cached statements, and the units that the tables use.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::error::{damaged, sql_error};
use crate::error::Result;
use crate::options::CENTURY;

pub(super) fn millis(period: Duration) -> i64 {
    period.min(CENTURY).as_millis() as i64
}

/// A number of milliseconds as a period. A negative one is none.
pub(super) fn period(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

/// The time, in milliseconds since 1970.
pub(super) fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// The time at which a period that began in this millisecond is sure to have passed.
pub(super) fn end_of(period: Duration, start: i64) -> i64 {
    start + millis(period) + if period.is_zero() { 0 } else { 2 }
}

/// A count or an offset as SQLite can take it.
pub(super) fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// A tuple that a row converts to.
pub(super) trait Tuple: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error> {}

impl<T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>> Tuple for T {}

pub(super) trait Query {
    /// Runs a statement, and returns how many rows it changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Option<T>>;

    fn all<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.rows(sql, params, |row| T::try_from(row))
    }

    /// Like [`first`](Self::first), for a row that a sound store has.
    fn one<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<T> {
        self.first(sql, params)?.ok_or_else(|| damaged("a row is missing"))
    }

    fn number(&self, sql: &str, params: impl Params) -> Result<i64> {
        self.one(sql, params).map(|(number,)| number)
    }
}

impl Query for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql).and_then(|mut sql| sql.execute(params)).map_err(sql_error)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.prepare_cached(sql);
        statement.and_then(|mut sql| sql.query_map(params, read)?.collect()).map_err(sql_error)
    }

    fn first<T: Tuple>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        let statement = self.prepare_cached(sql);
        let row = statement.and_then(|mut sql| sql.query_row(params, |row| T::try_from(row)));
        row.optional().map_err(sql_error)
    }
}
