"""What a reviewer sees and does, with no screen and no saver.

`backend.Backend` is the one interface to a source of threads. It gives out `views` and takes
`requests`. The other modules are pure functions over those.
"""
