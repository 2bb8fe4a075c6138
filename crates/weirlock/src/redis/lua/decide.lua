-- Carries out each plan in turn: the twin of `plan.rs`.

local ALGORITHMS = { token_bucket, fixed_window, sliding_log, sliding_window }
local DECIDE = 0 -- and 1 only looks
local PLAIN, SHADOW, STRIKES = 0, 1, 2 -- the kinds of charge
local WITHIN, REFUND = 0, 2 -- of the terms, 1 is regardless and 3 a renewal
local NOT_BANNED, BANNED, NEWLY_BANNED = '\0', 1, 2
local FIVE_NUMBERS, FIVE_NUMBERS_BYTES = '<I6I6I6I6I6', 30

local limits = {}
for position = 1, #ARGV[2], 26 do
  local algorithm, months, counter, amount, capacity, period = unpack_from('<BBI6I6I6I6', ARGV[2], position)
  limits[#limits + 1] = {
    algorithm = ALGORITHMS[algorithm],
    months = months,
    counter = counter,
    amount = amount,
    capacity = capacity,
    period = period,
  }
end

local plans, position = ARGV[3], 1
local reply = { pack('<I6', now) }

-- The refusal by the enforced charge with the longest wait, if that one earns strikes.
local function refusal_among(charges)
  local obstacle, latest = nil, 0
  for _, charge in ipairs(charges) do
    if charge.fits_at and charge.kind ~= SHADOW and charge.fits_at >= latest then
      obstacle, latest = charge, charge.fits_at
    end
  end
  if obstacle.kind == STRIKES and latest < NEVER then
    local ends = now + max(ceil((latest - now) / SECOND), 1) * SECOND
    return { counter = obstacle.limit.counter, since = now, at = now, ends = ends, count = 1 }
  end
end

-- Puts a refusal in the record at `key`. Returns whether that starts a ban.
local function note(key, refusal, ladder_position)
  local record, ladder = record_at(key, true), {}
  ladder.strikes, ladder.within, ladder.base, ladder.max, ladder.forget =
    unpack_from(FIVE_NUMBERS, plans, ladder_position)
  record.changed = true
  return refused(record, refusal, ladder)
end

local function ban_in_force(key)
  local record = record_at(key)
  return record and now < record.ban.ends and record.ban
end

-- Deals with a plan's watch. `refusing` is its charges, if they don't fit. Returns any ban.
local function judge(key, refusing)
  local address_key
  address_key, position = unpack_from('<H', plans, position)
  local ladder_position, is_new = position, false
  local has_unreported = plans:byte(position + FIVE_NUMBERS_BYTES) == 1
  position = position + FIVE_NUMBERS_BYTES + 1
  if has_unreported then
    local refusal = {}
    refusal.counter, refusal.since, refusal.at, refusal.ends, refusal.count, position =
      unpack_from(FIVE_NUMBERS, plans, position)
    is_new = note(key, refusal, ladder_position)
  end
  local of_address = address_key > 0 and ban_in_force(address_key)
  local refusal = refusing and not ban_in_force(key) and not of_address and refusal_among(refusing)
  if refusal then
    is_new = note(key, refusal, ladder_position)
  end
  local ban = ban_in_force(key) or of_address
  reply[#reply + 1] = not ban and NOT_BANNED
    or pack('<BI6I6I6I6', is_new and NEWLY_BANNED or BANNED, ban.number, ban.counter, ban.ends, ban.forget_at)
  return ban
end

-- Reads a charge and its usage. It has a `fits_at` if it can't be made now.
local function next_charge(excess)
  local key, limit, cost, kind, tightens, terms, time
  key, limit, cost, kind, tightens, terms, time, position = unpack_from('<HHI6BBBI6', plans, position)
  limit = limits[limit]
  if excess >= 0 and tightens == 1 then
    local whole = limit.capacity
    limit = tightened(limit, cost, excess)
    kind = kind == STRIKES and limit.capacity < whole and PLAIN or kind
  end
  if terms >= REFUND then
    make_refund(key, limit, cost, time)
  end

  local usage, fits_at = usage_at(key, limit, cost), nil
  if terms == REFUND then
    cost = 0
  elseif terms ~= WITHIN then
    cost = min(cost, max(limit.capacity - usage.load, 0))
  elseif cost > limit.capacity then
    fits_at = NEVER
  elseif cost > 0 and usage.load + cost > limit.capacity then
    fits_at = limit.algorithm.fits_at(limit, usage, cost) - time
    fits_at = (time == 0 or fits_at > now) and fits_at or nil
  end
  return { key = key, limit = limit, cost = cost, kind = kind, usage = usage, fits_at = fits_at }
end

local function decide(action, count, record_key, profile_key)
  local excess, challenged = -1, false
  if profile_key > 0 then
    local profile = profile_at(profile_key)
    excess, challenged, position = score(profile, plans, position)
    reply[#reply + 1] = pack_risk(profile)
  end

  local charges, enforced_fit, shadow_fit = {}, true, true
  for index = 1, count do
    local charge = next_charge(excess)
    local usage = charge.usage
    if charge.fits_at and charge.kind == SHADOW then
      shadow_fit = false
    elseif charge.fits_at then
      enforced_fit = false
    end
    charges[index] = charge
    reply[#reply + 1] = pack(USAGE, usage.used, usage.extra, usage.stamp, usage.expires)
  end

  local banned = record_key > 0 and judge(record_key, not enforced_fit and not challenged and charges)
  if action == DECIDE and enforced_fit and not banned and not challenged then
    for index = 1, count do
      local charge = charges[index]
      if charge.cost > 0 and (shadow_fit or charge.kind ~= SHADOW) then
        make_charge(charge)
      end
    end
  end
end

while position <= #plans do
  local action, count, record_key, profile_key
  action, count, record_key, profile_key, position = unpack_from('<BHHH', plans, position)
  decide(action, count, record_key, profile_key)
end
write_all()
return table.concat(reply)
