//! Sends that commit with the application's own SQL.

use crate::support::*;

fn orders(place: &Place) -> i64 {
    place.db().query_row("SELECT count(*) FROM orders", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_send_commits_with_the_statements_of_sql_or_an_acknowledgement_or_not_at_all() {
    let place = Place::sqlite();
    let store = place.open();
    store.sql(|db| Ok(db.execute_batch("CREATE TABLE orders (item)")?)).ok();
    let topic = store.topic("topic").ok();
    let order = |item: &'static str, succeeds: bool| {
        let topic = topic.clone();
        move |db: &rusqlite::Connection| -> Result<(), HandlerError> {
            topic.send_in(db, Message::new(item).id(item))?;
            db.execute("INSERT INTO orders VALUES (?)", [item])?;
            // The send has not lifted the guard on the store's tables.
            db.execute("DELETE FROM ml_messages", []).unwrap_err();
            if succeeds { Ok(()) } else { Err("out of stock".into()) }
        }
    };
    let group = topic.group_with("g", no_back_off()).ok();
    let (before, failed) = (topic.send(Message::new("a")), store.sql(order("b", false)));
    let (placed, after) = (store.sql(order("b", true)), topic.send(Message::new("c")));
    assert_eq!((before.ok().offset, failed.refused()), (1, ErrorKind::RolledBack));
    assert_eq!((placed.ok(), after.ok().offset), ((), 3));

    for succeeds in [false, true] {
        let mut delivery = next(&group);
        delivery.write_with_ack(order("d", succeeds));
        assert_eq!(delivery.ack().wait().is_ok(), succeeds);
    }
    assert_eq!((&*drain(&group), orders(&place)), ("b c d", 2));
}

#[test]
fn a_send_commits_with_a_transaction_in_the_applications_own_database() {
    let place = Place::sqlite();
    let mut db = place.db();
    let schema = "PRAGMA user_version = 41; PRAGMA application_id = 7;
                  CREATE TABLE orders (item); CREATE TABLE ml_models (name)";
    db.execute_batch(schema).unwrap();
    assert_eq!(Store::open(&place.location).refused(), ErrorKind::Foreign);
    let store = Store::open_in_database(&place.location).ok();
    store.sql(|db| Ok(db.execute_batch("INSERT INTO ml_models VALUES ('mine')")?)).ok();
    let topic = store.topic("topic").ok();
    let group = topic.group("g").ok();

    let waiting = group.pull(9, PATIENCE);
    for (item, commits) in [("undone", false), ("a kettle", true)] {
        let tx = db.transaction().unwrap();
        tx.execute("INSERT INTO orders VALUES (?)", [item]).unwrap();
        assert_eq!(topic.send_in(&tx, Message::new(item)).unwrap().offset, 1);
        if commits { tx.commit() } else { tx.rollback() }.unwrap();
    }
    assert_eq!((&*texts(&waiting.ok()), orders(&place)), ("a kettle", 1));

    store.close().ok();
    assert_eq!(kept(&place.topic(1)), "a kettle");
    let header = "SELECT * FROM pragma_user_version, pragma_application_id";
    assert_eq!(db.query_row(header, [], |row| row.try_into()), Ok((41, 7)));
}

#[test]
fn a_send_leaves_the_applications_last_rowid_alone() {
    let place = Place::sqlite();
    let (topic, mut db) = (place.topic(1), place.db());
    let tx = db.transaction().unwrap();
    tx.execute_batch(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY); INSERT INTO orders VALUES (41)",
    )
    .unwrap();
    topic.send_in(&tx, Message::new("a")).unwrap();
    assert_eq!(tx.last_insert_rowid(), 41);
}

#[test]
fn a_send_outside_a_transaction_or_to_another_database_is_refused() {
    let (place, other) = (Place::sqlite(), Place::sqlite());
    let (topic, _) = (place.topic(1), other.topic(1));
    let refusal =
        |db: &rusqlite::Connection| topic.send_in(db, Message::new("a")).unwrap_err().kind();
    assert_eq!(refusal(&place.db()), ErrorKind::Invalid);
    for mut db in [other.db(), rusqlite::Connection::open_in_memory().unwrap()] {
        assert_eq!(refusal(&db.transaction().unwrap()), ErrorKind::Invalid);
    }
    topic.set_access(Access::ReadOnly).ok();
    assert_eq!(refusal(&place.db().transaction().unwrap()), ErrorKind::Denied);
}

#[test]
fn a_database_whose_tables_need_the_applications_own_functions_can_hold_a_store() {
    let place = Place::sqlite();
    let schema = "CREATE TABLE users (name CHECK (length(name))); INSERT INTO users VALUES ('ada');
                  PRAGMA writable_schema = ON;
                  UPDATE sqlite_schema SET sql = replace(sql, 'length', 'is_polite')";
    place.db().execute_batch(schema).unwrap();
    send(&Store::open_in_database(&place.location).ok().topic("topic").ok(), "a");
    assert_eq!(kept(&place.topic(1)), "a");
}

#[test]
fn a_database_that_uses_one_of_the_stores_names_is_refused_and_untouched() {
    let place = Place::sqlite();
    place.db().execute_batch("CREATE TABLE ml_groups (x)").unwrap();
    let before = std::fs::read(&place.location).unwrap();
    assert_eq!(Store::open_in_database(&place.location).refused(), ErrorKind::Foreign);
    assert!(std::fs::read(&place.location).unwrap() == before);
}
