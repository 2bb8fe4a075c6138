
-- Carries out each plan in turn: the twin of `plan/apply.rs`.

local shapes = cjson.decode(ARGV[2])
for _, shape in ipairs(shapes) do
  for _, c in ipairs(shape.charges) do
    c.algorithm, c.whole, c.earns_strikes, c.asked = algorithms[c.algorithm], c.capacity, c.strikes, c.cost
  end
end

-- A sorted set reads as missing here.
local stored, taken_keys = call('MGET', unpack(KEYS)), 0

-- Returns the next key, and its value as the batch has left it.
local function next_key()
  taken_keys = taken_keys + 1
  local key = KEYS[taken_keys]
  return key, changed[key] or stored[taken_keys] or ''
end

local function keep(c)
  if c.algorithm.keep then
    return c.algorithm.keep(c)
  end
  changed[c.key], expiries[c.key] = c.algorithm.pack(c), c.expires
end

local function is_clock_behind(c, load)
  local lead = (c.algorithm.latest and c.algorithm.latest(c) or c.stamp) - now
  return c.tolerated_lead and lead > c.tolerated_lead + (load > c.whole and MAX_WAIT or 0)
end

-- Takes the charge's keys and sets its usage, after any refund. Returns its load and its value.
local function read(c)
  local algorithm, key, value = c.algorithm, next_key()
  c.key, c.former_key = key, nil
  local load = algorithm.read(c, value)
  if c.refunds and algorithm.refund(c) or is_clock_behind(c, load) and algorithm.redate(c) then
    keep(c)
    value = changed[key]
    load = algorithm.read(c, value)
  end
  if c.former then
    local former_key, former_value = next_key()
    local carried = carry_over(c, load, former_key, former_value)
    load, c.former_key = load + carried, carried > 0 and former_key
  end
  return load, (c.former_key or algorithm.keep) and algorithm.pack(c) or value
end

local reply, replied = { now }, 1

-- A plan that comes several `times` in a row is charged at once for as many as fit.
local function decide(shape, times, fingerprint)
  local scoring, ban_check, charges = shape.scoring, shape.ban_check, shape.charges
  local excess, is_stopped = -1, false
  if scoring then
    local key, value = next_key()
    local total = score(scoring, key, value, fingerprint ~= '\0\0' and fingerprint)
    excess, is_stopped = total - scoring.tighten_at, scoring.is_enforced and total >= scoring.challenge_at
    replied = replied + 1
    reply[replied] = value
  end

  -- `last_turn` is when the request goes on, if it waits in line.
  local obstacle, is_held_up, shadows_fit, last_turn = nil, false, true, now
  for index = 1, #charges do
    local c = charges[index]
    if c.tightens and (excess >= 0 or c.capacity ~= c.whole) then
      tighten(c, excess)
    end
    local cost, takes, held, is_paused = c.asked, c.takes, 0, false
    if c.sees_holds then
      cost, held, is_paused = read_tracking(c, next_key, reply)
      c.cost = cost + held
      takes = takes and cost
      replied = #reply
    end
    local load, found = read(c)
    replied = replied + 1
    reply[replied] = found
    -- Only a charge with a balance has an `overage`, even of zero.
    if c.overage then
      replied = replied + 1
      reply[replied] = read_balance(c, load, next_key)
    end

    local room = c.capacity - load
    c.due, c.turn = cost, now
    if takes then
      c.due = min(takes, max(room, 0))
    elseif held > 0 or is_paused then
      local fits = cost == 0 or not is_paused and cost + held <= room
      if not fits and c.is_shadow then
        shadows_fit = false
      elseif not fits then
        is_held_up = true
      end
    elseif cost * times <= room or cost == 0 then
      -- It fits.
    elseif cost <= room then
      times = floor(room / cost)
    else
      local patience = c.time > 0 and load + cost <= c.deepest_debt and c.time or 0
      c.fits_at = cost > c.capacity and NEVER or c.algorithm.fits_at(c) - patience
      if patience > 0 and c.fits_at <= now then
        c.turn = c.fits_at + patience
        last_turn = c.is_shadow and last_turn or max(last_turn, c.turn)
      elseif c.is_shadow then
        shadows_fit = false
      elseif not obstacle or c.fits_at >= obstacle.fits_at then
        obstacle = c
      end
    end
  end

  if ban_check then
    local key, value = next_key()
    local of_address = ban_check.has_address and select(2, next_key())
    replied = replied + 1
    reply[replied] = ''
    -- Most clients have no record, and earn none.
    if value ~= '' or of_address or obstacle or ban_check.unreported then
      local ban, is_new = judge(ban_check, key, value, of_address, not (is_stopped or is_held_up) and obstacle)
      is_stopped, reply[replied] = is_stopped or ban, ban and ban .. (is_new and '1' or '0') or ''
    end
  end

  if shape.recalls then
    replied = replied + 1
    reply[replied] = select(2, next_key())
  end

  if not (obstacle or is_held_up or is_stopped or shape.only_looks) then
    for index = 1, #charges do
      local c = charges[index]
      if c.step and (shadows_fit or not c.is_shadow) then
        keep_tracking(c)
        c.due = c.step == 'pay' and c.due or 0
      end
      if c.due > 0 and (shadows_fit or not c.is_shadow) then
        local follows_others = c.algorithm.slides and not c.takes and c.time > 0
        c.algorithm.charge(c, c.due * times, follows_others and max(c.turn, last_turn) or c.turn)
        keep(c)
        if c.overage then
          pay_from_balance(c, c.due)
        end
        if c.former_key then
          changed[c.former_key] = ''
        end
      end
    end
  end
end

local plans = ARGV[3]
for position = 1, #plans, 6 do
  local shape, times, fingerprint = unpack_from('<HHc2', plans, position)
  decide(shapes[shape], times, fingerprint)
end

-- Printing a TTL is a quarter of what a SET costs, and a batch's new counts expire together.
local ttls = {}
for key, value in pairs(changed) do
  if value == '' then
    call('PEXPIRE', key, 0)
  else
    local expires = expiries[key]
    ttls[expires] = ttls[expires] or string.format('%.0f', ttl(expires))
    call('SET', key, value, 'PX', ttls[expires])
  end
end
if algorithms['sliding-log'] then
  algorithms['sliding-log'].write_all()
end
return cmsgpack.pack(reply)
