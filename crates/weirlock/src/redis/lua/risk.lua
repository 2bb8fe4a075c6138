
-- A client's risk profile: the twin of `risk.rs`, which gives the reasons.

local POINT, MAX_SCORE, MOST_SEEN_BYTES, HALVING_POINTS = 256, 100, 192, 10
local MOST, MOST_LOGINS = 120 * POINT, 0xffffff
local MOST_UNITS = { MOST, 20 * POINT, MOST, MOST, MOST_LOGINS, MOST_LOGINS, MOST, MOST }
local MINUTE, HOUR = 60000, 3600000
local HALF_LIVES = { MINUTE, HOUR, 10 * MINUTE, HOUR, HOUR, HOUR, 10 * MINUTE, HOUR }
local SIGNAL, POINTS = 9, 10
local ALWAYS, IF_NEW, IF_CHALLENGED = 0, 1, 2
local RISK, PROFILE_BYTES = '<I3I3I3I3I3I3I3I3BB', 38

local function fade(amount, time, half_life)
  local halvings, part = floor(time / half_life), floor(time % half_life * 4096 / half_life)
  local left = 4096 * 4096 - floor(part * (2751 * 4096 - 703 * part) / 4096)
  return floor(amount * floor(left / 4096) / 4096 / 2 ^ min(halvings, 63))
end

-- A profile is a list of the eight tallies, the mark's signal and its points, with named extras.
local function read_profile(value)
  local expires, stamp = 0, 0
  if value and #value >= PROFILE_BYTES then
    expires, stamp = unpack_from('<I6I6', value)
  end
  if now >= expires then
    return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, stamp = now, seen = '' }
  end
  local profile = { unpack_from(RISK, value, 13) }
  profile.stamp, profile.seen = max(stamp, now), value:sub(PROFILE_BYTES + 1)
  for tally = 1, 8 do
    if profile[tally] > 0 and now > stamp then
      profile[tally] = fade(profile[tally], now - stamp, HALF_LIVES[tally])
    end
  end
  return profile
end

local function pack_risk(profile)
  return pack(RISK, unpack(profile, 1, POINTS))
end

local function write_profile(key, profile)
  local life = 10 * MINUTE
  for tally = 1, 8 do
    local halvings = 0
    while profile[tally] >= POINT * 2 ^ halvings do
      halvings = halvings + 1
    end
    life = max(life, halvings * HALF_LIVES[tally])
  end
  local expires = profile.stamp + life
  local value = pack('<I6I6', expires, profile.stamp) .. pack_risk(profile) .. profile.seen
  call('SET', key, value, 'PX', ttl(expires))
end

local function score_of(profile)
  local fast, slow, miss, probe, failure, success, unanswered, reported, _, points = unpack(profile)
  local login = failure > 0 and floor(failure * failure / (failure + success)) or 0
  local units = max(fast, slow) + miss + probe + login + unanswered + reported
  return min(floor(units / POINT + 0.5) + points, MAX_SCORE)
end

local function set(profile, index, value)
  if profile[index] ~= value then
    profile[index], profile.changed = value, true
  end
end

-- Carries out the scoring at `position` in `plans`. Returns how far the score is above
-- `tighten_at`, whether the request is challenged, and the position after the scoring.
local function score(profile, plans, position)
  local tighten_at, challenge_at, enforced, has_mark, signal, points, novelty, steps
  tighten_at, challenge_at, enforced, has_mark, signal, points, novelty, steps, position =
    unpack_from('<BBBBBBc2B', plans, position)
  if has_mark == 1 then
    set(profile, SIGNAL, signal)
    set(profile, POINTS, points)
  end
  local is_new = novelty ~= '\0\0' and not profile.seen:find(novelty, 1, true)
  if is_new then
    profile.seen, profile.changed = novelty .. profile.seen:sub(1, MOST_SEEN_BYTES - 2), true
  end
  local challenged
  for _ = 1, steps do
    local when, tally, units
    when, tally, units, position = unpack_from('<BBH', plans, position)
    if when == IF_CHALLENGED and challenged == nil then
      challenged = score_of(profile) >= challenge_at
    end
    if when == ALWAYS or (when == IF_NEW and is_new) or challenged then
      set(profile, tally, min(profile[tally] + units, MOST_UNITS[tally]))
    end
  end
  local total = score_of(profile)
  return total - tighten_at, enforced == 1 and total >= challenge_at, position
end

-- `limit` as it is for a client whose score is `excess` above `tighten_at`.
local function tightened(limit, cost, excess)
  local tight = {}
  for field, value in pairs(limit) do
    tight[field] = value
  end
  tight.capacity = min(max(fade(limit.capacity, excess + 1, HALVING_POINTS), cost, 1), limit.capacity)
  return tight
end
