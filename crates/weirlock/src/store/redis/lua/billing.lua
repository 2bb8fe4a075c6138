
-- A charge on a quota that has a balance: the twin of `plan/billing.rs`.

local function move_balance(b, period_end)
  if b.period_end ~= period_end then
    b.period_end = period_end
    b.used, b.credited, b.overage, b.counted = 0, 0, 0, 0
  end
  for index = #b.lots, 1, -1 do
    if b.lots[index].ends <= now or b.lots[index].left == 0 then
      table.remove(b.lots, index)
    end
  end
end

local function amount_left(b, amount)
  return max(amount - max(b.used - b.credited - b.overage, 0), 0)
end

local function spend(b, units, amount)
  local beyond = units - min(units, amount_left(b, amount))
  local credits = take_credits(b, beyond)
  b.used = b.used + units
  b.credited = b.credited + credits
  b.overage = b.overage + beyond - credits
end

-- Takes the key that follows the charge's count, which has this `load`, and returns its value. The
-- charge gets the capacity that its balance allows.
local function read_balance(c, load, next_key)
  local key, value = next_key()
  local b = unpack_balance(value)
  move_balance(b, c.expires)
  spend(b, max(load - b.used, 0), c.amount)
  c.balance_key = key
  c.balance = b
  c.count = load
  if not c.takes then
    local room = amount_left(b, c.amount) + max(c.overage - b.overage, 0)
    for _, lot in ipairs(b.lots) do
      room = room + lot.left
    end
    c.capacity = min(load + room, c.deepest_debt)
  end
  return value
end

local function pay_from_balance(c, units)
  local b = c.balance
  local known = c.has_hold and 0 or b.used - c.count
  spend(b, max(units - known, 0), c.amount)
  b.counted = max(b.counted, c.count) + units
  changed[c.balance_key] = pack_balance(b)
  expiries[c.balance_key] = balance_kept_until(b, now)
end
