-- Decides a batch of plans in one atomic step. `script.rs` joins the files and describes the wire.
--
-- Every number is a whole number below 2^53, so Lua's doubles hold it exactly, and each algorithm
-- repeats its namesake in `weirlock-core` to the digit. Only a refund to a sliding log is written
-- before all is decided.

local pack, unpack_from, call = struct.pack, struct.unpack, redis.call
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local SECOND, DAY = 1000, 86400000
local NEVER = 2 ^ 52

-- A test may supply the clock. Keys must then outlast their expiry by Redis's own.
local now, spare_ttl = tonumber(ARGV[1]), DAY
if not now then
  local time = call('TIME')
  now, spare_ttl = time[1] * SECOND + floor(time[2] / 1000), 0
end

local function ttl(expires)
  return max(expires - now, 1) + spare_ttl
end

-- The quotient and remainder of a * b / c, for a below 2^42 and b and c below 2^40.
local function multiply_divide(a, b, c)
  local product = a * b
  if product < 2 ^ 53 then
    local quotient = floor(product / c)
    return quotient, product - quotient * c
  end
  -- Long multiplication by ten bits of b at a time, dividing as it goes.
  local quotient, remainder = 0, 0
  for shift = 30, 0, -10 do
    local partial = remainder * 1024 + a * (floor(b / 2 ^ shift) % 1024)
    local digit = floor(partial / c)
    quotient, remainder = quotient * 1024 + digit, partial - digit * c
  end
  return quotient, remainder
end

-- Each algorithm works on a usage { used, extra, stamp, expires }:
--
--   age(limit, live)                  a new usage as of now, with the `load` that it puts on the limit
--   charge(limit, usage, cost)        changes it to hold a cost that fits
--   fits_at(limit, usage, cost)       when a cost that doesn't fit will
--   refund(limit, usage, cost, at)    changes it to give back what is left of an earlier charge
local token_bucket, fixed_window, sliding_log, sliding_window = {}, {}, {}, {}
