"""What lets a saver with only the four basic methods run any graph.

Such a saver may append, replace or ignore a repeated write, and may keep the very objects that it
is given. So every record goes to `put_writes` under a task id of its own, `<name>#<number>`, the
greatest number wins, and values are copied on the way in and out.
"""
