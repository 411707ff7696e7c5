"""The keys, and the scripts that change several of them at once.

Reading needs no script, so that a user who may only read can browse.

| Key, after `pausepoint:` | Holds |
|---|---|
| `format`, `commits`, `keys` | The format version, a count of changes, the last thread key given |
| `thread:<id>` | A hash: key, token, commits, record, proposal, and the parts of its listing |
| `status:<status>` | Thread ids, scored by their latest change |
| `terms:<status>`, `repeated:<status>` | Each term with its thread's time and id, in order |
| `data:<key>`, `index:<key>` | A thread's rows by name, and those names in order |
| `lease:<token>` | Exists while the claim is alive |
| `shapes`, `log`, `log:<id>` | Shapes; the log as a list; a thread's numbers in it |
| `refs`, `summaries`, `outcomes` | By number, the parts of log entries that change |
| `team:<kind>` | The rules, the served graphs or the workers |
| `due:<job>:<graph>`, `wake` | Thread ids, scored by when the job is due; a stream to wait on |
| `items:<namespace>`, `changed:<namespace>`, `namespaces` | The lasting store |
| `migrating`, `version` | Only in a database that was made in format 1 |
"""

from typing import Final

from pausepoint.storage.compact.listing import AT_ONCE, JOBS

PREFIX: Final = "pausepoint:"

_JOBS: Final = ", ".join(
    f"{job} = {{{', '.join(f'{status} = true' for status in statuses)}}}"
    for job, statuses in JOBS.items()
)

_COMMON: Final = f"""#!lua
local P, AT_ONCE, JOBS = '{PREFIX}', {AT_ONCE}, {{{_JOBS}}}
"""
_THREADS: Final = (
    _COMMON
    + """
local function graph_of(id)
    return (redis.call('HGET', P .. 'thread:' .. id, 'graph') or ''):sub(2)
end

local function add_job(job, id, graph, at)
    if job == 'run' or redis.call('HEXISTS', P .. 'team:graph', graph) == 1 then
        redis.call('ZADD', P .. 'due:' .. job .. ':' .. graph, at + AT_ONCE, id)
        redis.call('XADD', P .. 'wake', 'MAXLEN', 1, '*', 'job', job)
    end
end

local function each_member(id, status, packed, change)
    local time, single, repeated = unpack(cmsgpack.unpack(packed))
    for name, terms in pairs({terms = single, repeated = repeated}) do
        for _, term in ipairs(terms) do
            change(P .. name .. ':' .. status, term .. '\\0' .. time .. id)
        end
    end
end

local function unlist(id)
    local status = redis.call('HGET', P .. 'thread:' .. id, 'status')
    if not status then return end
    redis.call('ZREM', P .. 'status:' .. status, id)
    for job, statuses in pairs(JOBS) do
        if statuses[status] then
            redis.call('ZREM', P .. 'due:' .. job .. ':' .. graph_of(id), id)
        end
    end
    local terms = redis.call('HGET', P .. 'thread:' .. id, 'terms')
    if terms then
        each_member(id, status, terms, function(key, member) redis.call('ZREM', key, member) end)
    end
end

local function list(id, status, at, graph, nodes, search, terms)
    redis.call('ZADD', P .. 'status:' .. status, at, id)
    redis.call('HSET', P .. 'thread:' .. id, 'status', status, 'updated_at', at)
    if graph then
        redis.call('HSET', P .. 'thread:' .. id,
            'graph', graph, 'nodes', nodes, 'search', search, 'terms', terms)
        each_member(id, status, terms, function(key, member) redis.call('ZADD', key, 0, member) end)
    end
    for job, statuses in pairs(JOBS) do
        if statuses[status] then add_job(job, id, graph_of(id), at) end
    end
end

local function mark_crashed(id)
    local status, at = unpack(redis.call('HMGET', P .. 'thread:' .. id, 'status', 'updated_at'))
    if status ~= 'running' then return end
    unlist(id)
    list(id, 'crashed', at)
end

local function log(about, data, values, summary)
    local number = redis.call('RPUSH', P .. 'log', data)
    redis.call('HSET', P .. 'refs', number, values)
    redis.call('ZADD', P .. 'log:' .. about, number, number)
    if summary ~= '' then redis.call('HSET', P .. 'summaries', number, summary) end
    return number
end
"""
)

TAKE: Final = (
    _THREADS
    + """
local id, token = unpack(ARGV)
local thread = P .. 'thread:' .. id
local held = redis.call('HGET', thread, 'token')
if held and redis.call('EXISTS', P .. 'lease:' .. held) == 1 then return false end
if not held then redis.call('HSET', thread, 'key', redis.call('INCR', P .. 'keys')) end
redis.call('HSET', thread, 'token', token, 'commits', 0)
mark_crashed(id)
return held and 'replaced' or 'added'
"""
)
"""Thread id and the new token."""

MARK_CRASHED: Final = (
    _THREADS
    + """
if redis.call('HGET', P .. 'thread:' .. ARGV[1], 'token') == ARGV[2] then mark_crashed(ARGV[1]) end
"""
)
"""Thread id and its dead token."""

COMMIT: Final = (
    _THREADS
    + """
local id, key, token, done = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local thread, data, index = P .. 'thread:' .. id, P .. 'data:' .. key, P .. 'index:' .. key
local held, commits = unpack(redis.call('HMGET', thread, 'token', 'commits'))
-- A server that restarted may have forgotten commits and yet remember the lease.
if held ~= token or tonumber(commits) ~= done then return 0 end
if redis.call('EXISTS', P .. 'lease:' .. token) == 0 then return 0 end
redis.call('HSET', thread, 'commits', done + 1)
redis.call('INCR', P .. 'commits')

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
        unlist(id)
        list(id, arg(), arg(), arg(), arg(), arg(), arg())
        redis.call('HSET', thread, 'record', arg(), 'proposal', arg())
    elseif kind == 'shape' then
        redis.call('HSETNX', P .. 'shapes', arg(), arg())
    elseif kind == 'log' then
        local number, outcome = log(arg(), arg(), arg(), arg()), arg()
        if outcome == '' then
            redis.call('HSET', thread, 'awaits_outcome', number)
        elseif outcome ~= '-' then
            redis.call('HDEL', thread, 'awaits_outcome')
        end
        if outcome ~= '-' then redis.call('HSET', P .. 'outcomes', number, outcome) end
    elseif kind == 'outcome' then
        local number, outcome = redis.call('HGET', thread, 'awaits_outcome'), arg()
        if number then
            redis.call('HSET', P .. 'outcomes', number, outcome)
            redis.call('HDEL', thread, 'awaits_outcome')
        end
    elseif kind == 'erase' then
        local part = arg()
        for _, number in ipairs(redis.call('ZRANGE', P .. 'log:' .. arg(), 0, -1)) do
            redis.call('HDEL', P .. part, number)
        end
    elseif kind == 'drop_history' then
        redis.call('UNLINK', data, index)
    elseif kind == 'drop_thread' then
        unlist(id)
        redis.call('DEL', thread)
    end
end
return 1
"""
)
"""Thread id, key, token and commits so far; then each change, as a word and its fields."""

PUT_TEAM_ROW: Final = (
    _THREADS
    + """
local kind, name, data = unpack(ARGV)
redis.call('INCR', P .. 'commits')
if not data then return redis.call('HDEL', P .. 'team:' .. kind, name) end
local is_new = redis.call('HSET', P .. 'team:' .. kind, name, data) == 1
if kind == 'rules' then log(unpack(ARGV, 4)) end
if kind == 'worker' or (kind == 'graph' and not is_new) then return end
for _, job in ipairs(kind == 'rules' and {'judge'} or {'judge', 'notify'}) do
    for status in pairs(JOBS[job]) do
        local found = redis.call('ZRANGE', P .. 'status:' .. status, 0, -1, 'WITHSCORES')
        for place = 1, #found, 2 do
            local graph = graph_of(found[place])
            if kind == 'rules' or graph == name then
                add_job(job, found[place], graph, found[place + 1])
            end
        end
    end
end
"""
)
"""Kind, name and data, if any; for the rules, their log entry. It adds the jobs that follow."""

RESCHEDULE: Final = (
    _THREADS
    + """
local id, record, job, due, due_by = unpack(ARGV)
if redis.call('HGET', P .. 'thread:' .. id, 'record') ~= record then return 0 end
local jobs = P .. 'due:' .. job .. ':' .. graph_of(id)
if due_by ~= '' then
    local old = redis.call('ZSCORE', jobs, id)
    if not old or tonumber(old) > tonumber(due_by) then return 0 end
end
if due == '' then redis.call('ZREM', jobs, id)
elseif JOBS[job][redis.call('HGET', P .. 'thread:' .. id, 'status')] then
    redis.call('ZADD', jobs, due, id)
end
return 1
"""
)
"""Thread id, its record, the job, its new time or "", and when it must be due by or ""."""

MIGRATE_THREADS: Final = (
    _THREADS
    + """
if redis.call('EXISTS', P .. 'migrating') == 0 then return end
for place = 1, #ARGV, 8 do
    local id, record = ARGV[place], ARGV[place + 1]
    unlist(id)
    list(id, unpack(ARGV, place + 2, place + 7))
    redis.call('HSET', P .. 'thread:' .. id, 'record', record)
end
"""
)
"""Id, record and listing, for each paused thread. No thread changes while migrating."""

MATCHING: Final = f"""#!lua flags=no-writes
local command, status, first, last, graph, node = unpack(ARGV)
local ids, found = redis.call(command, '{PREFIX}status:' .. status, first, last), {{}}
for _, id in ipairs(ids) do
    local has = redis.call('HMGET', '{PREFIX}thread:' .. id, 'graph', 'nodes', 'search')
    local matches = (graph == '' or graph == has[1]) and has[2]:find(node, 1, true)
    for word = 7, #ARGV do matches = matches and has[3]:find(ARGV[word], 1, true) end
    if matches then found[#found + 1] = id end
end
return {{#ids, found}}
"""
"""ZRANGE or its reverse, a status, two ranks, a graph, a node and words. It gives how many threads
it looked at, and the ids of those that match."""

PUT_ITEM: Final = (
    _COMMON
    + """
local namespace, key, at, data = unpack(ARGV)
local items, changed = P .. 'items:' .. namespace, P .. 'changed:' .. namespace
if data then
    redis.call('HSETNX', items, 'c' .. key, at)
    redis.call('HSET', items, 'u' .. key, at, 'd' .. key, data)
    redis.call('ZADD', changed, at, key)
    redis.call('ZADD', P .. 'namespaces', 0, namespace)
else
    redis.call('HDEL', items, 'c' .. key, 'u' .. key, 'd' .. key)
    redis.call('ZREM', changed, key)
    if redis.call('EXISTS', changed) == 0 then redis.call('ZREM', P .. 'namespaces', namespace) end
end
"""
)
"""Namespace and key; then the time and the data or, to remove the item, nothing."""
