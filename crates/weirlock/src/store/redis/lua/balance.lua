
-- A quota's balance: the twin of `plan/balance.rs`.

local HEAD, HEAD_BYTES = '<I6I6I6I6I6I6I6', 42
local LOT, LOT_BYTES = '<I6I6', 12

local function unpack_balance(value)
  if #value < HEAD_BYTES then
    value = string.rep('\0', HEAD_BYTES)
  end
  local b = { lots = {} }
  b.reset_at, b.revision, b.period_end, b.used, b.credited, b.overage, b.counted = struct.unpack(HEAD, value)
  for index = 1, math.min((#value - HEAD_BYTES) / LOT_BYTES, MAX_LOTS) do
    local ends, left = struct.unpack(LOT, value, HEAD_BYTES + (index - 1) * LOT_BYTES + 1)
    b.lots[index] = { ends = ends, left = left }
  end
  return b
end

local function pack_balance(b)
  local value = struct.pack(HEAD, b.reset_at, b.revision, b.period_end, b.used, b.credited, b.overage, b.counted)
  for _, lot in ipairs(b.lots) do
    value = value .. struct.pack(LOT, lot.ends, lot.left)
  end
  return value
end

local function balance_kept_until(b, time)
  local last_lot = b.lots[#b.lots]
  return math.max(last_lot and math.min(last_lot.ends, time + MAX_BALANCE_AGE) or 0, b.period_end, time) + DAY
end

local function take_credits(b, units)
  local rest = units
  for _, lot in ipairs(b.lots) do
    local taken = math.min(lot.left, rest)
    lot.left = lot.left - taken
    rest = rest - taken
  end
  return units - rest
end
