-- A sorted set with a member for each admitted unit, scored by its time.
--
-- A log in memory counts the entries that are `stored` and in the window, and those that this
-- batch has `added`, all at the time `newest`.

local MEMBER = '>I6I2' -- the time, and a number among the entries of that time

local function time_at(key, rank)
  return tonumber(call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

function sliding_log.open(key, limit)
  local log = { key = key, period = limit.period, stored = 0, added = 0 }
  log.newest = time_at(key, -1) or 0
  if log.newest > now - limit.period then
    log.stored = call('ZCOUNT', key, now - limit.period + 1, '+inf')
  end
  return log
end

function sliding_log.summary(limit, log, cost)
  local used = log.stored + log.added
  if used == 0 then
    return { used = 0, extra = 0, stamp = 0, expires = 0, load = 0 }
  end
  local excess, extra = used + cost - limit.capacity, 0
  if excess >= 1 and excess <= used then
    extra = excess <= log.stored and time_at(log.key, excess - log.stored - 1) or log.newest
  end
  return { used = used, extra = extra, stamp = log.newest, expires = log.newest + limit.period, load = used }
end

function sliding_log.append(log, cost)
  log.added, log.newest = log.added + cost, max(log.newest, now)
end

function sliding_log.fits_at(limit, usage)
  return usage.extra + limit.period
end

function sliding_log.write(log)
  if log.added == 0 then
    return
  end
  local key, time = log.key, log.newest
  local first = call('ZCOUNT', key, time, time)
  local last = first + log.added - 1
  for start = first, last, 1000 do
    local members = {}
    for number = start, min(start + 999, last) do
      members[#members + 1] = time
      members[#members + 1] = pack(MEMBER, time, number)
    end
    call('ZADD', key, unpack(members))
  end
  -- Redis has no rollback, and a key must not be left without a TTL.
  local reply = redis.pcall('PEXPIRE', key, ttl(time + log.period))
  if type(reply) == 'table' then
    call('ZREMRANGEBYSCORE', key, '-inf', '+inf')
    error(reply)
  end
  -- Last, because Redis checks `maxmemory` only until a script's first write.
  call('ZREMRANGEBYSCORE', key, '-inf', now - log.period)
end

-- Ranks must be right for this, so it writes at once. The log is to be opened anew afterwards.
function sliding_log.remove(log, cost, at)
  sliding_log.write(log)
  local count = at > now - log.period and min(cost, call('ZCOUNT', log.key, at, at)) or 0
  if count > 0 then
    local through = call('ZCOUNT', log.key, '-inf', at)
    call('ZREMRANGEBYRANK', log.key, through - count, through - 1)
  end
end
