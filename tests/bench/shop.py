"""A small WSGI application for gunicorn: each request searches a catalogue in SQLite."""

import json
import sqlite3

database = sqlite3.connect(":memory:")
database.execute("create table products (id integer primary key, name text, price integer)")
database.executemany("insert into products values (?, ?, ?)",
                     ((n, f"chair no. {n}", n * 7919 % 10_000) for n in range(2000)))


def application(environment, start_response):
    rows = database.execute("select * from products where name like '%7%' order by price limit 20")
    body = json.dumps(rows.fetchall()).encode()
    start_response("200 OK", [("Content-Type", "application/json"),
                              ("Content-Length", str(len(body)))])
    return [body]
