//! A table's shape, and the parts of statements that both databases spell alike.

use crate::connector::excerpt::excerpt;

pub struct Table {
    /// As the config wrote it.
    pub name: String,
    pub quoted: String,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// As the database spells it.
    pub type_name: String,
    /// Its place in the primary key, if it has one.
    pub key_place: Option<i32>,
    pub generated: bool,
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Column {
    pub fn quoted(&self) -> String {
        quote(&self.name)
    }
}

impl Table {
    /// The column of this name, or else the only one that differs from it just in letter case.
    pub fn column(&self, name: &str) -> Result<&Column, String> {
        let mut alike = self.columns.iter().filter(|column| column.name.eq_ignore_ascii_case(name));
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| alike.next().filter(|_| alike.next().is_none())).ok_or_else(|| {
            let columns = list(&self.columns, |column| format!("`{}`", column.name));
            let name = excerpt(name.as_bytes());
            format!("table `{}` has no column `{name}`; it has {columns}", self.name)
        })
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// A page of rows in the order of a cursor. A bound is the JSON of its first few columns, or none.
pub struct Select<'a> {
    pub table: &'a Table,
    pub cursor: &'a [Column],
    pub after: &'a [String],
    pub up_to: &'a [String],
    pub limit: usize,
    pub cells: &'a [Column],
    pub whole: bool,
}

impl Select<'_> {
    /// The statement from `FROM` on, with the table called `t`. `slot` spells a numbered parameter.
    pub fn clauses(&self, slot: impl Fn(usize, &Column) -> String) -> String {
        let of_table = |column: &Column| format!("t.{}", column.quoted());
        let mut tests: Vec<_> = self.cursor.iter().map(|c| of_table(c) + " IS NOT NULL").collect();
        let mut numbers = 1..;
        for (bound, operator) in [(self.after, ">"), (self.up_to, "<=")] {
            if !bound.is_empty() {
                let columns = &self.cursor[..bound.len()];
                let slots = list(columns.iter().zip(&mut numbers), |(column, n)| slot(n, column));
                tests.push(format!("({}) {operator} ({slots})", list(columns, of_table)));
            }
        }
        let (table, tests, order) =
            (&self.table.quoted, tests.join(" AND "), list(self.cursor, of_table));
        format!("FROM {table} AS t WHERE {tests} ORDER BY {order} LIMIT {}", self.limit)
    }

    /// Each parameter's column and JSON, in order.
    pub fn parameters(&self) -> impl Iterator<Item = (&Column, &String)> {
        self.cursor.iter().zip(self.after).chain(self.cursor.iter().zip(self.up_to))
    }
}

/// Rows that set the same columns, and of which no two have the same `upsert` values.
pub struct Insert<'a> {
    pub table: &'a Table,
    pub columns: &'a [&'a Column],
    pub upsert: &'a [Column],
    /// Each row's JSON for each column.
    pub rows: Vec<&'a [&'a str]>,
}

impl Insert<'_> {
    /// The statement that inserts what the SQL in `rows` yields.
    pub fn statement(&self, rows: &str) -> String {
        let columns = list(self.columns, |column| column.quoted());
        let insert = format!("INSERT INTO {} ({columns}) {rows}", self.table.quoted);
        if self.upsert.is_empty() {
            return insert;
        }
        let others = self.columns.iter().filter(|column| !self.upsert.contains(column));
        let changes = list(others, |column| format!("{0} = excluded.{0}", column.quoted()));
        let action = if changes.is_empty() { "NOTHING" } else { "UPDATE SET" };
        format!(
            "{insert} ON CONFLICT ({}) DO {action} {changes}",
            list(self.upsert, Column::quoted)
        )
    }
}
