-- SQLite has no decimal type, so a total is text.
CREATE TABLE documents (order_id text PRIMARY KEY, document text NOT NULL, total text NOT NULL);
