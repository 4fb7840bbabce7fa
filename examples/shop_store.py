"""The shop's SQLite database: products, carts and orders."""

import csv
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

TABLES = """
create table if not exists products (name text primary key, category text, price real, description text);
create table if not exists carts (visitor text, product text, quantity integer, primary key (visitor, product));
create table if not exists cart_changes (visitor text, call_id text, result text, primary key (visitor, call_id));
create table if not exists orders (number integer primary key, call_id text unique, visitor text, total real);
create table if not exists order_items (number integer, name text, quantity integer, price real);
create index if not exists orders_by_visitor on orders (visitor);
create index if not exists items_by_order on order_items (number);
"""
# The triggers keep the full-text index in step with the products, whoever changes them.
SEARCH_INDEX = """
create virtual table if not exists product_words using fts5 (name, category, description, tokenize = porter);
insert into product_words
    select name, category, description from products where not exists (select 1 from product_words);
create trigger if not exists product_added after insert on products begin
    delete from product_words where name = new.name;
    insert into product_words values (new.name, new.category, new.description);
end;
create trigger if not exists product_changed after update of name, category, description on products begin
    delete from product_words where name = old.name;
    insert into product_words values (new.name, new.category, new.description);
end;
create trigger if not exists product_removed after delete on products begin
    delete from product_words where name = old.name;
end;
"""
MAX_QUANTITY = 99

Cart = dict[str, Any]  # "items", each with a name, a quantity and a price, and their "total"


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        with closing(sqlite3.connect(path, timeout=30)) as database:
            database.executescript(f"begin immediate; {TABLES} {SEARCH_INDEX} commit;")
        with self.transaction() as database, open(Path(__file__).with_name("catalogue.csv"), encoding="utf-8") as rows:
            database.executemany("insert or ignore into products values (?, ?, ?, ?)", list(csv.reader(rows))[1:])

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use, because tools run in any thread and any worker."""
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("begin immediate")
            yield database


class TrialStore:
    """Stands in for a Store, and keeps all work in one open transaction, so that its owner can undo it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        yield self.database


def price_of(product: sqlite3.Row) -> float:
    """The price in whole cents, so that the lines of an order add up to its total, also after a discount."""
    return round(product["price"] * 100) / 100


def cart_of(database: sqlite3.Connection, visitor: str) -> Cart:
    query = "select name, quantity, price from carts join products on name = product where visitor = ? order by name"
    items = [{**row, "price": price_of(row)} for row in database.execute(query, [visitor])]
    cents = sum(item["quantity"] * round(item["price"] * 100) for item in items)
    return {"items": items, "total": cents / 100}


def quantity_of(database: sqlite3.Connection, visitor: str, product: str) -> int:
    query = "select coalesce(sum(quantity), 0) from carts where visitor = ? and product = ?"
    return database.execute(query, [visitor, product]).fetchone()[0]


def set_quantity(database: sqlite3.Connection, visitor: str, product: str, quantity: int) -> None:
    database.execute("delete from carts where visitor = ? and product = ?", [visitor, product])
    if quantity:
        database.execute("insert into carts values (?, ?, ?)", [visitor, product, quantity])


def place_order(database: sqlite3.Connection, visitor: str, call_id: str, cart: Cart) -> dict[str, Any]:
    number = database.execute("insert into orders values (null, ?, ?, ?)", [call_id, visitor, cart["total"]]).lastrowid
    rows = [(number, item["name"], item["quantity"], item["price"]) for item in cart["items"]]
    database.executemany("insert into order_items values (?, ?, ?, ?)", rows)
    database.execute("delete from carts where visitor = ?", [visitor])
    return {"order_number": number, "total": cart["total"]}


def items_of(database: sqlite3.Connection, order_number: int) -> list[dict[str, Any]]:
    query = "select name, quantity, price from order_items where number = ? order by name"
    return [dict(row) for row in database.execute(query, [order_number])]


def orders_of(database: sqlite3.Connection, visitor: str) -> list[dict[str, Any]]:
    rows = database.execute("select number, total from orders where visitor = ? order by number desc", [visitor])
    return [{**row, "items": items_of(database, row["number"])} for row in rows.fetchall()]


def earlier_result(database: sqlite3.Connection, visitor: str, call_id: str) -> str | dict[str, Any] | None:
    """What a call returned, if it has changed the cart or placed an order. The chat may not have saved that."""
    key, where = [visitor, call_id], "where visitor = ? and call_id = ?"
    if change := database.execute(f"select result from cart_changes {where}", key).fetchone():
        return change["result"]
    order = database.execute(f"select number as order_number, total from orders {where}", key).fetchone()
    return order and dict(order)
