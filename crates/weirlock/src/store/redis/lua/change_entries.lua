-- Applies an operator's change in one step: the twin of `Document::changed`.
--
-- KEYS: the entries' hash, the stamp, the journal's numbers, the latest edits, the sweep's cursor,
--       the audit trail.
-- ARGV: the time, the lengths of the journal and the audit trail, a random text for the stamp, the
--       change's JSON, message and audit record (or three empty texts), then pairs of a field and its
--       value. An empty value removes the field.

local entries, stamp, journal, latest_edits, sweep_cursor, audit = unpack(KEYS)
local now, journal_length, audit_length = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local stamp_end, change, message, record = unpack(ARGV, 4, 7)
local EDITS_KEPT, EDITS_LIFETIME, SWEEP_LIFETIME = 1000, 600000, 30 * 86400000

-- Version 1 writes a stamp with no number in it.
local stamp_before = redis.call('GET', stamp) or ''
local last_number = stamp_before:match('^(%d+)%-') or redis.call('ZRANGE', journal, -1, -1)[1] or 0
local number = string.format('%015.0f', math.max(now, tonumber(last_number) + 1))
local stamp_after = number .. '-' .. stamp_end

-- What a host needs to bring its copy from one stamp to the next.
local edits = { stamp_before, stamp_after }

local function edit(field, value)
  if value ~= '' then
    redis.call('HSET', entries, field, value)
  elseif redis.call('HDEL', entries, field) == 0 then
    return
  end
  edits[#edits + 1] = field .. '\t' .. value
end

for index = 8, #ARGV, 2 do
  edit(ARGV[index], ARGV[index + 1])
end

local oldest_kept = 0
if change ~= '' then
  redis.call('ZADD', audit, number, number .. ' ' .. record)
  redis.call('ZREMRANGEBYRANK', audit, 0, -audit_length - 1)
  edit('change ' .. number, change)
  edit('log ' .. number, message)
  redis.call('ZADD', journal, number, number)
  for _, old in ipairs(redis.call('ZRANGE', journal, 0, -journal_length - 1)) do
    edit('change ' .. old, '')
    edit('log ' .. old, '')
    oldest_kept = tonumber(old) + 1
  end
  redis.call('ZREMRANGEBYRANK', journal, 0, -journal_length - 1)
end

-- Each change sweeps a part of the hash, which is larger than what the change can have added.
local page = redis.call('HSCAN', entries, redis.call('GET', sweep_cursor) or 0, 'COUNT', 50 + #ARGV)
for index = 1, #page[2], 2 do
  local field, value = page[2][index], page[2][index + 1]
  local ends_at = tonumber(value:match('^(%d+) ') or 0)
  local logged_at = tonumber(field:match('^log (%d+)$') or field:match('^change (%d+)$') or oldest_kept)
  if 0 < ends_at and ends_at <= now or logged_at < oldest_kept then
    edit(field, '')
  end
end
redis.call('SET', sweep_cursor, page[1], 'PX', SWEEP_LIFETIME)

redis.call('ZADD', latest_edits, number, table.concat(edits, '\n'))
redis.call('PEXPIRE', latest_edits, EDITS_LIFETIME)
redis.call('ZREMRANGEBYSCORE', latest_edits, '-inf', now - EDITS_LIFETIME)
redis.call('ZREMRANGEBYRANK', latest_edits, 0, -EDITS_KEPT - 1)
return redis.call('SET', stamp, stamp_after)
