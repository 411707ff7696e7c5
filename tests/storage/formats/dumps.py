"""Databases of each format version as files, and back."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

from tests import servers

SUFFIXES = {"sqlite": "sqlite", "postgres": "sql", "redis": "json"}


def file_of(kind, version):
    return Path(__file__).with_name(f"format-{version}.{SUFFIXES[kind]}")


def contents(kind, location):
    """All that is stored, in the form of the database's file here."""
    if kind == "sqlite":
        return Path(location).read_bytes()
    server = servers.server(kind)
    if kind == "redis":
        keys = sorted(server.send("KEYS", "*", url=location))
        dumped = {key.decode(): server.send("DUMP", key, url=location) for key in keys}
        as_text = {key: base64.b64encode(data).decode() for key, data in dumped.items()}
        return json.dumps(as_text, indent=0).encode()
    ((schema,),) = server.sql("SELECT current_schema()", location)
    options = f"--schema {schema} --inserts --no-owner --no-privileges".split()
    script = subprocess.check_output([servers.program("pg_dump"), *options, location], text=True)
    session = "--", "\\", "SET ", "SELECT pg_catalog.set_config", "CREATE SCHEMA"
    lines = [
        line for line in script.splitlines(True) if line.strip() and not line.startswith(session)
    ]
    return "".join(lines).replace(f"{schema}.", "").encode()


def restore(kind, version, tmp_path):
    """The location of a new copy."""
    location, file = servers.location(kind, tmp_path), file_of(kind, version)
    if kind == "sqlite":
        shutil.copy(file, location)
    elif kind == "postgres":
        servers.server(kind).sql(file.read_text("utf-8"), location)
    else:
        for key, data in json.loads(file.read_bytes()).items():
            servers.server(kind).send("RESTORE", key, 0, base64.b64decode(data), url=location)
    return location
