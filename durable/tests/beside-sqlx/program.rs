//! An outbox in a database that sqlx also uses. `beside-sqlx.sh` runs it.

use std::time::Duration;

use message_loop_durable::{Message, Store, rusqlite};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

async fn run() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.db");
    let mut app =
        SqliteConnectOptions::new().filename(&path).create_if_missing(true).connect().await?;
    sqlx::query("CREATE TABLE orders (item TEXT)").execute(&mut app).await?;
    let store = Store::open_in_database(&path).await?;
    let placed = store.topic("placed").await?;

    for (item, commits) in [("undone", false), ("a kettle", true)] {
        let mut tx = app.begin().await?;
        sqlx::query("INSERT INTO orders VALUES (?)").bind(item).execute(&mut *tx).await?;
        {
            let mut handle = tx.lock_handle().await?;
            // SAFETY: sqlx keeps the connection open, and does not use it, while `handle` lives.
            let db = unsafe { rusqlite::Connection::from_handle(handle.as_raw_handle().as_ptr()) }?;
            placed.send_in(&db, Message::new(item))?;
        }
        if commits { tx.commit().await } else { tx.rollback().await }?;
    }

    let group = placed.group("billing").await?;
    let mut delivery = group.pull(9, Duration::ZERO).await?.remove(0);
    assert_eq!(delivery.message.body, b"a kettle");
    delivery.write_with_ack(|db| Ok(db.execute_batch("UPDATE orders SET item = 'billed'")?));
    delivery.ack().await?;
    let items: Vec<String> =
        sqlx::query_scalar("SELECT item FROM orders").fetch_all(&mut app).await?;
    assert_eq!((items, group.backlog().await?), (vec!["billed".to_owned()], 0));
    assert!(store.sql(|db| Ok(db.execute_batch("DELETE FROM ml_messages")?)).await.is_err());
    store.backup(folder.path().join("copy.db")).await?;
    Ok(store.close().await?)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    futures_lite::future::block_on(run())
}
