
-- A client's risk profile: the twin of the `risk` module, which gives the reasons.

local PROBE, SIGNAL, POINTS = 4, 9, 10

-- The expiry, the stamp, eight tallies, the mark's signal and its points. What was seen follows.
local PROFILE, PROFILE_BYTES = '<I6I6I3I3I3I3I3I3I3I3BB', 38

local function fade(amount, time, half_life)
  local halvings, part = floor(time / half_life), floor(time % half_life * 4096 / half_life)
  local left = 4096 * 4096 - floor(part * (2751 * 4096 - 703 * part) / 4096)
  return floor(amount * floor(left / 4096) / 4096 / 2 ^ min(halvings, 63))
end

-- Returns a list of the tallies and the mark, the stamp, and what was seen.
local function read_profile(value)
  if #value < PROFILE_BYTES or now >= unpack_from('<I6', value) then
    return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, now, ''
  end
  local stamp = unpack_from('<I6', value, 7)
  local risk = { select(3, unpack_from(PROFILE, value)) }
  for tally = 1, 8 do
    if risk[tally] > 0 and now > stamp then
      risk[tally] = fade(risk[tally], now - stamp, HALF_LIVES[tally])
    end
  end
  return risk, max(stamp, now), value:sub(PROFILE_BYTES + 1)
end

local function keep_profile(key, risk, stamp, seen)
  local life = SHORTEST_LIFE
  for tally = 1, 8 do
    local halvings = 0
    while risk[tally] >= POINT * 2 ^ halvings do
      halvings = halvings + 1
    end
    life = max(life, halvings * HALF_LIVES[tally])
  end
  expiries[key] = stamp + life
  changed[key] = pack(PROFILE, stamp + life, stamp, unpack(risk, 1, POINTS)) .. seen
end

local function score_of(risk, scoring)
  local fast, slow, miss, probe, failure, success, unanswered, reported, _, points = unpack(risk)
  local login = failure > 0 and not scoring.ignores_logins and floor(failure * failure / (failure + success)) or 0
  local units = max(fast, slow) + miss + probe + login + unanswered + reported
  return min(floor(units / POINT + 0.5) + points, MAX_SCORE)
end

-- Whether the scoring surely changes nothing, and has no effect. So it is for most requests.
local function is_quiet(scoring, value, fingerprint)
  if value == '' then
    return not (scoring.always or fingerprint) and (not scoring.signal or scoring.signal == 0)
  end
  if scoring.always or scoring.probe_repeats_below or #value < PROFILE_BYTES or (fingerprint and not value:find(fingerprint, PROFILE_BYTES + 1, true)) then
    return false
  end
  local expires, _, fast, slow, miss, probe, failure, _, unanswered, reported, signal, points = unpack_from(PROFILE, value)
  local highest = (fast + slow + miss + probe + failure + unanswered + reported) / POINT + 1 + points
  return now < expires and highest < scoring.tighten_at and highest < scoring.challenge_at
    and (not scoring.signal or signal == scoring.signal and points == scoring.points)
end

-- Each step is a tally and its units. Returns whether any tally has changed.
local function take(steps, risk)
  local has_changed = false
  for _, step in ipairs(steps or {}) do
    local tally = step[1]
    local sum = max(min(risk[tally] + step[2], MAX_UNITS[tally]), 0)
    risk[tally], has_changed = sum, has_changed or sum ~= risk[tally]
  end
  return has_changed
end

-- Carries out a scoring on the profile at `key`, and returns the score, or 0 for one without effect.
local function score(scoring, key, value, fingerprint)
  if is_quiet(scoring, value, fingerprint) then
    return 0
  end
  local risk, stamp, seen = read_profile(value)
  local has_changed = take(scoring.always, risk)
  if scoring.signal and (risk[SIGNAL] ~= scoring.signal or risk[POINTS] ~= scoring.points) then
    risk[SIGNAL], risk[POINTS], has_changed = scoring.signal, scoring.points, true
  end
  if fingerprint and not seen:find(fingerprint, 1, true) then
    seen, has_changed = fingerprint .. seen:sub(1, 2 * MAX_SEEN - 2), true
    take(scoring.if_new, risk)
  elseif fingerprint and risk[PROBE] < (scoring.probe_repeats_below or 0) then
    has_changed = take(scoring.if_new, risk) or has_changed
  end
  if score_of(risk, scoring) >= scoring.challenge_at and take(scoring.if_challenged, risk) then
    has_changed = true
  end
  if has_changed then
    keep_profile(key, risk, stamp, seen)
  end
  return score_of(risk, scoring)
end

-- Sets the charge's capacity for a score that is `excess` above `tighten_at`.
local function tighten(c, excess)
  c.capacity = excess < 0 and c.whole or min(max(fade(c.whole, excess + 1, HALVING_POINTS), c.asked, 1), c.whole)
  c.earns_strikes = c.strikes and c.capacity == c.whole
end
