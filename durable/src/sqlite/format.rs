//! The stored format: recognising it, checking it, and making or upgrading the tables.

use std::collections::BTreeSet;

use rusqlite::{Connection, TransactionBehavior};

use super::error::{damaged, foreign, sql_error};
use super::query::Query;
use crate::error::{Error, ErrorKind, Result};

/// "MLDQ", in the header of a file that the store made.
const APPLICATION_ID: i32 = 0x4d4c_4451;
const FORMAT: i32 = 2;
const SCHEMA: &str = include_str!("schema.sql");
const UPGRADE_FROM_1: &str = include_str!("upgrade-from-1.sql");

/// What a database that we may use holds.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Nothing,
    /// The application's own tables, and no store yet.
    AppsTables,
    Format1,
    Current,
}

fn stores_tables() -> impl Iterator<Item = &'static str> {
    let definitions = SCHEMA.lines().filter_map(|line| line.strip_prefix("CREATE TABLE "));
    definitions.filter_map(|rest| rest.split(' ').next())
}

pub(super) fn is_stores_table(name: &str) -> bool {
    stores_tables().any(|ours| ours.eq_ignore_ascii_case(name))
}

/// Leaves the database with a sound store in the current format, or else as it was.
pub(super) fn prepare(db: &mut Connection, is_apps_own: bool) -> Result<()> {
    let snapshot = db.transaction().map_err(sql_error)?;
    let found = contents(&snapshot, is_apps_own)?;
    match found {
        Contents::Current => return check_tables(&snapshot).and_then(|()| check_pages(&snapshot)),
        Contents::Format1 => check_pages(&snapshot)?,
        Contents::Nothing | Contents::AppsTables => {}
    }
    drop(snapshot);

    let tx = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(sql_error)?;
    let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}");
    let run = |script: &str, if_it_does_not_fit: fn(rusqlite::Error) -> Error| {
        tx.execute_batch(script).map_err(|error| match error.sqlite_error_code() {
            None | Some(rusqlite::ErrorCode::Unknown) => if_it_does_not_fit(error),
            Some(_) => sql_error(error),
        })
    };
    // Another process may have got here first.
    match contents(&tx, is_apps_own)? {
        // The header of the application's database is the application's, even while it is empty.
        Contents::Nothing if !is_apps_own => run(&format!("{SCHEMA} {marks}"), sql_error)?,
        Contents::Nothing | Contents::AppsTables => run(SCHEMA, name_taken)?,
        Contents::Format1 => run(&format!("{UPGRADE_FROM_1} {marks}"), damaged)?,
        Contents::Current => {}
    }
    check_tables(&tx)?;
    tx.commit().map_err(sql_error)
}

fn name_taken(_: rusqlite::Error) -> Error {
    Error::new(ErrorKind::Foreign, "one of its tables has a name starting ml_ that the store needs")
}

fn contents(db: &Connection, is_apps_own: bool) -> Result<Contents> {
    let (application, version, tables, has_store): (i32, i32, i64, bool) = db.one(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema),
                (SELECT count(*) = 2 FROM pragma_table_info('ml_store')
                 WHERE name IN ('format', 'last_topic'))
         FROM pragma_application_id, pragma_user_version",
        [],
    )?;
    let format = match (application, version, tables) {
        (APPLICATION_ID, version, _) => version,
        _ if has_store => db.one::<(i32,)>("SELECT format FROM ml_store", [])?.0,
        (0, 0, 0) => return Ok(Contents::Nothing),
        _ if is_apps_own => return Ok(Contents::AppsTables),
        _ => return Err(foreign()),
    };
    match format {
        1 => Ok(Contents::Format1),
        FORMAT => Ok(Contents::Current),
        _ if format > FORMAT => Err(Error::newer_format(format)),
        _ => Err(damaged(format_args!("there is no format {format}"))),
    }
}

/// Reads every page, since damage that is found only later is found after we have written.
fn check_pages(db: &Connection) -> Result<()> {
    let check = |what: &str| {
        let (verdict,): (String,) = db.one(&format!("PRAGMA quick_check({what})"), [])?;
        if verdict == "ok" { Ok(()) } else { Err(damaged(verdict.replace('\n', " "))) }
    };
    if db.number("PRAGMA application_id", [])? == i64::from(APPLICATION_ID) {
        // A number is how many faults to list, from the whole file.
        check("1")
    } else {
        // An application's tables may need functions or collations that only it has.
        stores_tables().try_for_each(check)
    }
}

fn check_tables(db: &Connection) -> Result<()> {
    let model = Connection::open_in_memory().map_err(sql_error)?;
    model.execute_batch(SCHEMA).map_err(sql_error)?;
    match definitions(&model)?.difference(&definitions(db)?).next() {
        Some((name, _)) => Err(damaged(format_args!("{name} is missing or altered"))),
        None => Ok(()),
    }
}

/// Each table and index, with the names of its columns.
fn definitions(db: &Connection) -> Result<BTreeSet<(String, Option<String>)>> {
    let list = "SELECT name, (SELECT group_concat(name) FROM pragma_table_info(t.name))
                FROM sqlite_schema t WHERE name GLOB 'ml_*' AND rootpage > 0";
    Ok(db.all(list, [])?.into_iter().collect())
}
