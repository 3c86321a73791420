CREATE TABLE Customer (CustomerId integer PRIMARY KEY, Country text);

INSERT INTO Customer VALUES (1, 'Brazil'), (2, 'Germany'), (3, 'Germany'), (4, 'Norway');
