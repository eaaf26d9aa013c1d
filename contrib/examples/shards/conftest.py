"""`--shard N/COUNT`. A test's name picks its shard, so adding a test moves no other."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1")


def pytest_collection_modifyitems(config, items):
    shard, count = map(int, config.getoption("--shard").split("/"))
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % count == shard]
