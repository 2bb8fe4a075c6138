-- The batch's view of the keys: each is read once, changed in memory, and written once.

local USAGE, USAGE_BYTES = '<I6I6I6I6', 24
local NOTHING = { used = 0, extra = 0, stamp = 0, expires = 0 }

-- A sorted set reads as missing here.
local values = call('MGET', unpack(KEYS))
-- By index into KEYS. Usages are here once they have changed.
local usages, logs, records, profiles = {}, {}, {}, {}

local function log_at(key, limit)
  logs[key] = logs[key] or sliding_log.open(KEYS[key], limit)
  return logs[key]
end

local function usage_at(key, limit, cost)
  if limit.algorithm == sliding_log then
    return sliding_log.summary(limit, log_at(key, limit), cost)
  end
  local stored, value = usages[key], values[key]
  if not stored and value and #value == USAGE_BYTES then
    local used, extra, stamp, expires = unpack_from(USAGE, value)
    stored = { used = used, extra = extra, stamp = stamp, expires = expires }
  end
  return limit.algorithm.age(limit, stored and now < stored.expires and stored or NOTHING)
end

local function make_charge(charge)
  local key, limit = charge.key, charge.limit
  if limit.algorithm == sliding_log then
    sliding_log.append(logs[key], charge.cost)
  else
    limit.algorithm.charge(limit, charge.usage, charge.cost)
    usages[key] = charge.usage
  end
end

local function make_refund(key, limit, cost, at)
  if limit.algorithm == sliding_log then
    sliding_log.remove(log_at(key, limit), cost, at)
    logs[key] = nil
  else
    local usage = usage_at(key, limit, cost)
    local used, extra = usage.used, usage.extra
    limit.algorithm.refund(limit, usage, cost, at)
    if usage.used ~= used or usage.extra ~= extra then
      usages[key] = usage
    end
  end
end

-- Most subjects have no record, and get none unless `create` is set.
local function record_at(key, create)
  if not records[key] and (create or values[key]) then
    records[key] = read_record(values[key])
  end
  return records[key]
end

local function profile_at(key)
  profiles[key] = profiles[key] or read_profile(values[key])
  return profiles[key]
end

local function write_all()
  for index, key in ipairs(KEYS) do
    local usage, record, profile = usages[index], records[index], profiles[index]
    if usage then
      local value = pack(USAGE, usage.used, usage.extra, usage.stamp, usage.expires)
      call('SET', key, value, 'PX', ttl(usage.expires))
    elseif logs[index] then
      sliding_log.write(logs[index])
    elseif record and record.changed then
      write_record(key, record)
    elseif profile and profile.changed then
      write_profile(key, profile)
    end
  end
end
