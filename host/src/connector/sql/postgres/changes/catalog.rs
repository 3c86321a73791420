//! What the server says of itself, the tables, the publication and the slot, and what is wrong with them.

use super::pgoutput::Attribute;
use super::position::Position;
use super::{Lsn, Oid, Postgres, literal, number};
use crate::connector::sql::postgres::no_such_table;
use crate::connector::sql::table::quote_table;
use crate::connector::sql::table::{list, quote};
use crate::engine::roles::Fault;

/// Amazon RDS grants replication through a role.
const SERVER: &str = "SELECT current_setting('server_version_num')::int >= 130000, \
    current_setting('wal_level'), pg_is_in_recovery(), quote_ident(current_user), \
    EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication) \
        OR rolname = 'rds_replication' AND pg_has_role(oid, 'member'))";

#[derive(Clone)]
pub struct Table {
    pub oid: Oid,
    /// As messages have it: `SCHEMA.NAME`.
    pub name: String,
    pub quoted: String,
    is_partitioned: bool,
    /// Those that the log has: all but the generated ones.
    pub columns: Vec<Attribute>,
    pub key: Vec<KeyColumn>,
    /// Its key and its files, which a truncation replaces.
    pub layout: String,
    /// The row of the catalogue that publishes it. If it leaves and comes back, that is another.
    pub entry: Option<Oid>,
}

#[derive(Clone)]
pub struct KeyColumn {
    pub name: String,
    /// Its type and collation, as they follow `::`.
    pub cast: String,
}

impl Table {
    /// Its own rows, as a statement names them. A table that inherits from it has a key of its own.
    pub fn rows(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.quoted)
    }
}

pub fn check_server(server: &mut Postgres) -> Result<(), Fault> {
    let [is_recent, wal_level, is_standby, user, may_replicate] = server.row(SERVER)?;
    Err(if is_recent != "t" {
        Fault::failed("reading changes needs PostgreSQL 13 or later")
    } else if wal_level != "logical" {
        Fault::failed(format_args!(
            "the server's `wal_level` is `{wal_level}`, so its log has no changes to read; run \
             `ALTER SYSTEM SET wal_level = logical`, and restart it"
        ))
    } else if is_standby == "t" {
        Fault::unavailable("the server is a standby, and changes are read from the primary")
    } else if may_replicate != "t" {
        Fault::failed(format_args!(
            "the user may not use replication slots; run `ALTER ROLE {user} REPLICATION`"
        ))
    } else {
        return Ok(());
    })
}

/// Refuses any table that is unfit. Once a table without a replica identity is published, the
/// server refuses its owner's updates and deletes.
pub fn tables(
    server: &mut Postgres,
    names: &[String],
    publication: &str,
) -> Result<Vec<Table>, Fault> {
    let entries = entries(server, publication)?;
    let mut tables = Vec::<Table>::new();
    for name in names {
        let mut table = describe(server, name)?;
        if let Some([_, entry, is_filtered]) =
            entries.iter().find(|it| it[0] == table.oid.to_string())
        {
            if is_filtered == "t" {
                return Err(Fault::failed(format_args!(
                    "the publication `{publication}` leaves out some changes or columns of \
                     `{name}`; publish all of them, or give `slot` another name"
                )));
            }
            table.entry = Some(number(entry)?);
        }
        if tables.iter().all(|other| other.oid != table.oid) {
            tables.push(table);
        }
    }
    Ok(tables)
}

/// For each table of the publication: its number, its entry, and whether anything is left out.
/// Columns that some versions lack are read through JSON.
fn entries(server: &mut Postgres, publication: &str) -> Result<Vec<[String; 3]>, Fault> {
    server.rows(&format!(
        "SELECT c.oid, coalesce(r.oid, p.oid), NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate) \
            OR coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL \
         FROM pg_publication p JOIN pg_publication_tables t USING (pubname) \
         JOIN pg_namespace n ON nspname = schemaname \
         JOIN pg_class c ON relnamespace = n.oid AND relname = tablename \
         LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid \
         WHERE pubname = '{publication}'"
    ))
}

fn describe(server: &mut Postgres, name: &str) -> Result<Table, Fault> {
    let found = server.rows(&format!(
        "SELECT c.oid, nspname, relname, relkind, has_table_privilege(c.oid, 'SELECT'), \
            row_security_active(c.oid), quote_ident(current_user), tree.* \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL ( \
            SELECT string_agg(relfilenode::text, ' ' ORDER BY oid), \
                bool_and(relkind IN ('r', 'p') AND relpersistence = 'p'), \
                min(oid::regclass::text) FILTER (WHERE relreplident <> 'f' AND NOT EXISTS ( \
                    SELECT FROM pg_index WHERE indrelid = p.oid AND indisprimary \
                    AND (relreplident = 'd' OR indisreplident))) \
            FROM pg_class p WHERE oid IN (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid)) \
         ) AS tree WHERE c.oid = to_regclass({})",
        literal(&quote_table(name))
    ));
    let [oid, schema, table, kind, may_read, is_guarded, user, files, is_logged, unidentified] =
        found?.pop().ok_or_else(|| no_such_table(name))?;
    let quoted = format!("{}.{}", quote(&schema), quote(&table));
    let (columns, key) = columns(server, number(&oid)?)?;
    let mistake = if is_logged != "t" {
        "is not an ordinary, logged table, so the log has no changes of it".to_owned()
    } else if key.is_empty() {
        "needs a primary key, which is not `DEFERRABLE` and has no generated column; add one"
            .to_owned()
    } else if !unidentified.is_empty() {
        format!(
            "has a replica identity without its primary key; run \
             `ALTER TABLE {unidentified} REPLICA IDENTITY DEFAULT`, or `FULL`"
        )
    } else if may_read != "t" {
        format!("cannot be read for its snapshot; run `GRANT SELECT ON {quoted} TO {user}`")
    } else if is_guarded == "t" {
        format!(
            "has row security, which would hide rows from its snapshot; run `ALTER ROLE {user} BYPASSRLS`"
        )
    } else {
        return Ok(Table {
            oid: number(&oid)?,
            name: format!("{schema}.{table}"),
            quoted,
            is_partitioned: kind == "p",
            layout: format!("{files} {}", list(&key, |it| format!("{} {}", it.name, it.cast))),
            columns,
            key,
            entry: None,
        });
    };
    Err(Fault::failed(format_args!("`{name}` {mistake}")))
}

/// A table's columns, and its primary key if that can identify rows in the log.
pub fn columns(
    server: &mut Postgres,
    table: Oid,
) -> Result<(Vec<Attribute>, Vec<KeyColumn>), Fault> {
    let rows = server.rows(&format!(
        "SELECT attname, atttypid, array_position(conkey, attnum), cardinality(conkey), \
            format_type(atttypid, atttypmod) \
            || coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation::text, '') \
         FROM pg_attribute LEFT JOIN pg_constraint \
            ON conrelid = attrelid AND contype = 'p' AND NOT condeferrable \
         WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' \
         ORDER BY attnum"
    ))?;
    let (mut columns, mut key, mut key_len) = (Vec::new(), Vec::new(), 0);
    for [name, type_oid, place, length, cast] in rows {
        let identifies = !place.is_empty();
        if identifies {
            key.push((number::<u16>(&place)?, KeyColumn { name: name.clone(), cast }));
            key_len = number(&length)?;
        }
        columns.push(Attribute { name, type_oid: number(&type_oid)?, identifies });
    }
    if key.len() != key_len {
        key.clear();
    }
    key.sort_by_key(|(place, _)| *place);
    Ok((columns, key.into_iter().map(|(_, column)| column).collect()))
}

/// Makes the publication, or adds to it the tables that it does not name.
pub fn publish(server: &mut Postgres, publication: &str, tables: &[Table]) -> Result<(), Fault> {
    let found = server.rows(&format!(
        "SELECT puballtables, prrelid FROM pg_publication p \
         LEFT JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = '{publication}'"
    ))?;
    let is_named =
        |table: &Table| found.iter().any(|[all, oid]| all == "t" || *oid == table.oid.to_string());
    let missing = list(tables.iter().filter(|it| it.entry.is_none() && !is_named(it)), Table::rows);
    if missing.is_empty() {
        return Ok(());
    }
    let name = quote(publication);
    let sql = match found.is_empty() {
        true => format!(
            "CREATE PUBLICATION {name} FOR TABLE {missing} WITH (publish_via_partition_root)"
        ),
        false => format!("ALTER PUBLICATION {name} ADD TABLE {missing}"),
    };
    server.rows::<0>(&sql).map(drop).map_err(|fault| match fault.is_final() {
        true => Fault::failed(format_args!(
            "cannot publish the tables: {fault}; have their owner run `{sql}`"
        )),
        false => fault,
    })
}

pub struct Slot {
    /// It has what commits from here on.
    pub confirmed: Lsn,
    /// How far the server's log is on disk.
    pub flushed: Lsn,
}

/// `None` if it is yet to be made. It refuses a slot that lacks any change after `position`.
pub fn slot(server: &mut Postgres, position: &Position) -> Result<Option<Slot>, Fault> {
    let Position { slot: name, lsn, .. } = position;
    let gap = |why: &str| {
        Err(Fault::failed(format_args!(
            "the slot `{name}` {why}, so changes may be missing; to start again with a snapshot, \
             give `slot` a new name, and drop this slot if it is there"
        )))
    };
    let found = server.rows(&format!(
        "SELECT plugin = 'pgoutput' AND database = current_database(), \
            wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, \
            confirmed_flush_lsn - '0/0', pg_current_wal_flush_lsn() - '0/0' \
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    ));
    let Some([is_fit, is_lost, confirmed, flushed]) = found?.pop() else {
        return if *lsn == 0 { Ok(None) } else { gap("is gone") };
    };
    if is_fit != "t" {
        return Err(Fault::failed(format_args!(
            "the slot `{name}` is not for `pgoutput` in this database; give `slot` another name"
        )));
    } else if is_lost == "t" {
        return gap("was invalidated, as when it holds more log than `max_slot_wal_keep_size`");
    } else if confirmed.is_empty() {
        return Err(Fault::unavailable(format_args!("the slot `{name}` is still being made")));
    }
    let slot = Slot { confirmed: number(&confirmed)?, flushed: number(&flushed)? };
    if *lsn != 0 && slot.confirmed > *lsn {
        gap("is ahead of this host, as when another reads it or the data folder is from a backup")
    } else if slot.flushed < *lsn {
        gap("is on a server that has gone back in time")
    } else {
        Ok(Some(slot))
    }
}
