CREATE TABLE orders (
    id integer PRIMARY KEY,
    customer text NOT NULL,
    note text,
    updated_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX orders_by_change ON orders (updated_at, id);

INSERT INTO orders (id, customer, note) VALUES
    (1, 'alder', NULL),
    (2, 'birch', 'Ring twice and wait, or leave it behind the green gate, under the bench, out of the rain'),
    (3, 'alder', 'Gift'),
    (4, 'birch', NULL),
    (5, 'cedar', NULL);
