"""Works on a table of orders with numpy, lxml and sqlite3, and frees memory as an FFI's users do."""

import csv
import ctypes
import sqlite3
import sys
import zlib

import numpy
from lxml import etree

with open(sys.argv[1]) as file:
    orders = list(csv.DictReader(file))

prices = numpy.array([int(order["price"]) for order in orders])
print(numpy.sort(numpy.outer(prices[:1500], prices[:1500]), axis=None)[::500000])

root = etree.Element("orders")
for order in orders[:40000]:
    etree.SubElement(root, "order", price=order["price"]).text = order["note"]
print(etree.fromstring(etree.tostring(root)).xpath("count(//order[@price > 500])"))

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE orders (id, item, price, note)")
database.executemany("INSERT INTO orders VALUES (:id, :item, :price, :note)", orders)
print(zlib.crc32(repr(database.execute("SELECT * FROM orders ORDER BY note, id").fetchall()).encode()))

# These names are looked up in libc's own handle, past whatever is preloaded.
libc = ctypes.CDLL("libc.so.6")
libc.strdup.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]
for order in orders:
    libc.free(libc.strdup(order["note"].encode() * 10))
libc.malloc_trim(0)
