
-- Stores each balance, unless a later one is there, and returns those that were there. ARGV has the
-- time, and then the new value for each key.

local now = tonumber(ARGV[1])

local function credits_after(b, time)
  local sum = 0
  for _, lot in ipairs(b.lots) do
    sum = sum + (time < lot.ends and lot.left or 0)
  end
  return sum
end

-- The twin of `Balance::over`.
local function over(new, stored)
  if new.reset_at < stored.reset_at or new.reset_at == stored.reset_at and new.revision < stored.revision then
    return nil
  end
  if stored.revision == 0 then
    new.counted = math.max(new.counted, new.used)
  end
  if new.reset_at ~= stored.reset_at or new.period_end ~= 0 and new.period_end ~= stored.period_end then
    return new
  end
  new.counted = math.max(new.counted, stored.counted)
  local newer = math.min(stored.used, stored.counted) - new.used
  if newer > 0 then
    local credited = math.min(math.max(stored.credited - new.credited, 0), newer)
    take_credits(new, math.min(credited, math.max(credits_after(new, 0) - credits_after(stored, now), 0)))
    new.period_end = stored.period_end
    new.used = new.used + newer
    new.credited = new.credited + credited
    new.overage = new.overage + math.min(math.max(stored.overage - new.overage, 0), newer - credited)
  end
  return new
end

local found = redis.call('MGET', unpack(KEYS))
for index, key in ipairs(KEYS) do
  found[index] = found[index] or ''
  local new = over(unpack_balance(ARGV[index + 1]), unpack_balance(found[index]))
  if new and pack_balance(new) ~= found[index] then
    redis.call('SET', key, pack_balance(new), 'PX', string.format('%.0f', balance_kept_until(new, now) - now))
  end
end
return found
