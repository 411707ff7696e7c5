"""The keys, and the scripts that read or change several of them at once.

| Key, after `pausepoint:` | Holds |
|---|---|
| `format`, `version`, `keys` | The format version, a count of commits, the last thread key given |
| `thread:<id>` | A hash: key, token, commits, status, updated_at, graph, nodes, search, record |
| `status:<status>` | Thread ids, scored by their latest change |
| `data:<key>`, `index:<key>` | A thread's rows by name, and those names in order |
| `lease:<token>` | Exists while the claim is alive |
| `shapes`, `log`, `refs`, `log:<id>` | Shapes; the log as a list; its values; a thread's numbers |
"""

from typing import Final

PREFIX: Final = "pausepoint:"

_MOVE = f"""
local P = '{PREFIX}'
local function move(id, status, at)
    local old = redis.call('HGET', P .. 'thread:' .. id, 'status')
    if old then redis.call('ZREM', P .. 'status:' .. old, id) end
    if status then
        redis.call('ZADD', P .. 'status:' .. status, at, id)
        redis.call('HSET', P .. 'thread:' .. id, 'status', status, 'updated_at', at)
    end
end
"""

TAKE: Final = (
    "#!lua"
    + _MOVE
    + """
local id, previous, token = unpack(ARGV)
local thread = P .. 'thread:' .. id
local held, status, at = unpack(redis.call('HMGET', thread, 'token', 'status', 'updated_at'))
if (held or '') ~= previous then return 0 end
if not held then redis.call('HSET', thread, 'key', redis.call('INCR', P .. 'keys')) end
redis.call('HSET', thread, 'token', token, 'commits', 0)
if status == 'running' then move(id, 'crashed', at) end
return 1
"""
)
"""Thread id, the token to replace or "", and the new token."""

COMMIT: Final = (
    "#!lua"
    + _MOVE
    + """
local id, key, token, done = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local thread, data, index = P .. 'thread:' .. id, P .. 'data:' .. key, P .. 'index:' .. key
local held, commits = unpack(redis.call('HMGET', thread, 'token', 'commits'))
-- A server that restarted may have forgotten commits and yet remember the lease.
if held ~= token or tonumber(commits) ~= done then return 0 end
if redis.call('EXISTS', P .. 'lease:' .. token) == 0 then return 0 end
redis.call('HSET', thread, 'commits', done + 1)
redis.call('INCR', P .. 'version')

local at = 4
local function arg() at = at + 1 return ARGV[at] end
local function remove(name)
    redis.call('HDEL', data, name)
    redis.call('ZREM', index, name)
end
while at < #ARGV do
    local kind = arg()
    if kind == 'set' then
        local name = arg()
        redis.call('HSET', data, name, arg())
        redis.call('ZADD', index, 0, name)
    elseif kind == 'remove' then
        remove(arg())
    elseif kind == 'remove_range' then
        local low, high, mark = arg(), arg(), arg()
        local names = redis.call('ZRANGEBYLEX', index, '[' .. low, '(' .. high)
        for _, name in ipairs(names) do
            if mark == '' or redis.call('HGET', data, name):sub(1, 1) == mark then remove(name) end
        end
    elseif kind == 'thread' then
        move(id, arg(), arg())
        redis.call('HSET', thread, 'graph', arg(), 'nodes', arg(), 'search', arg(), 'record', arg())
    elseif kind == 'shape' then
        redis.call('HSETNX', P .. 'shapes', arg(), arg())
    elseif kind == 'decision' then
        local about = arg()
        local number = redis.call('RPUSH', P .. 'log', arg())
        redis.call('HSET', P .. 'refs', number, arg())
        redis.call('ZADD', P .. 'log:' .. about, number, number)
    elseif kind == 'drop_values' then
        for _, number in ipairs(redis.call('ZRANGE', P .. 'log:' .. arg(), 0, -1)) do
            redis.call('HDEL', P .. 'refs', number)
        end
    elseif kind == 'drop_history' then
        redis.call('UNLINK', data, index)
    elseif kind == 'drop_thread' then
        move(id)
        redis.call('DEL', thread)
    end
end
return 1
"""
)
"""Thread id, key, token and commits so far; then each change, as a word and its fields."""

RANGE: Final = f"""#!lua flags=no-writes
local key, command, from, to, limit, reader = unpack(ARGV)
local found = {{}}
for _, name in ipairs(redis.call(command, '{PREFIX}index:' .. key, from, to, 'LIMIT', 0, limit)) do
    found[#found + 1] = {{name, redis.call(reader, '{PREFIX}data:' .. key, name)}}
end
return found
"""
"""Key, ZRANGEBYLEX or its reverse, its two ends, a limit, and HGET or HSTRLEN."""

PIECES: Final = f"""#!lua flags=no-writes
local key, zero, start, stop = unpack(ARGV)
local index, found = '{PREFIX}index:' .. key, {{}}
local first = redis.call('ZREVRANGEBYLEX', index, '[' .. start, '[' .. zero, 'LIMIT', 0, 1)[1]
if not first then return found end
for _, name in ipairs(redis.call('ZRANGEBYLEX', index, '[' .. first, '(' .. stop)) do
    found[#found + 1] = {{name, redis.call('HGET', '{PREFIX}data:' .. key, name)}}
end
return found
"""
"""Key, and the names of a strand's start and of a range's ends. A run may join pieces at any time,
so they are read in one go."""

FILTER: Final = f"""#!lua flags=no-writes
local status, first, last, graph, node, text = unpack(ARGV)
local ids, found = redis.call('ZREVRANGE', '{PREFIX}status:' .. status, first, last), {{}}
for _, id in ipairs(ids) do
    local has = redis.call('HMGET', '{PREFIX}thread:' .. id, 'graph', 'nodes', 'search')
    if (graph == '' or graph == has[1])
        and has[2]:find(node, 1, true) and has[3]:find(text, 1, true) then
        found[#found + 1] = id
    end
end
return {{#ids, found}}
"""
"""The matching ids within some ranks of a status, and how many were looked at."""

LISTED: Final = f"""#!lua flags=no-writes
local found = {{}}
for _, id in ipairs(ARGV) do
    local thread = '{PREFIX}thread:' .. id
    local row = redis.call('HMGET', thread, 'key', 'token', 'status', 'updated_at', 'record')
    if row[5] then
        local index, data = '{PREFIX}index:' .. row[1], '{PREFIX}data:' .. row[1]
        local head = redis.call('ZREVRANGEBYLEX', index, '(c\\0\\255', '[c\\0', 'LIMIT', 0, 1)[1]
        row[1], row[6], row[7] = id, head or false, head and redis.call('HGET', data, head) or false
        found[#found + 1] = row
    end
end
return found
"""
"""The inbox's fields for some thread ids."""
