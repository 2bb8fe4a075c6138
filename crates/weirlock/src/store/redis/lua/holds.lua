
-- A count's holds, and the receipts of its holds and accounts: the twin of `plan/holds.rs`.

local HOLDS, HOLDS_BYTES = '<I6I6I6I6', 24
-- A hold's receipt has its epoch and its amount. An account's has what is paid, and its expiry.
local RECEIPT, RECEIPT_BYTES = '<I6I6', 12

local function read_receipt(value)
  if #value ~= RECEIPT_BYTES then
    return 0, 0
  end
  return unpack_from(RECEIPT, value)
end

local function read_holds(value)
  local holds = { epoch = floor(now / HOLD_EPOCH), current = 0, previous = 0, paused_until = 0 }
  if #value ~= HOLDS_BYTES then
    return holds
  end
  local epoch, current, previous, paused_until = unpack_from(HOLDS, value)
  if paused_until > now and paused_until <= now + MAX_PAUSE then
    holds.paused_until = paused_until
  end
  if epoch == holds.epoch or epoch == holds.epoch + 1 then
    holds.epoch, holds.current, holds.previous = epoch, current, previous
  elseif epoch + 1 == holds.epoch then
    holds.previous = current
  end
  return holds
end

local function pack_holds(holds)
  if holds.current + holds.previous + holds.paused_until == 0 then
    return ''
  end
  return pack(HOLDS, holds.epoch, holds.current, holds.previous, holds.paused_until)
end

local function remove_hold(holds, receipt)
  local epoch, amount = read_receipt(receipt)
  if epoch == holds.epoch then
    holds.current = max(holds.current - amount, 0)
  elseif epoch + 1 == holds.epoch then
    holds.previous = max(holds.previous - amount, 0)
  end
end

local function still_due(account, receipt)
  local recorded, expires = read_receipt(receipt)
  if now >= expires then
    recorded = 0
  end
  if account.is_once and recorded > 0 then
    return 0
  end
  return max(account.total - max(recorded, account.paid), 0)
end

-- Takes the keys that come before the charge's count, and adds what they hold to the `reply`.
-- Returns the cost that is due, the sum of the holds, and whether they are paused.
local function read_tracking(c, next_key, reply)
  c.holds_key, c.stored_holds = next_key()
  c.tracked_cost = c.asked
  local holds = read_holds(c.stored_holds)
  if c.has_hold then
    c.receipt_key, c.receipt = next_key()
    -- Repeats of a charge with an id share one hold, which must not refuse them.
    if c.account and c.account.is_once then
      remove_hold(holds, c.receipt)
    end
  end
  reply[#reply + 1] = pack_holds(holds)
  if c.account then
    local receipt
    c.account_key, receipt = next_key()
    c.tracked_cost = still_due(c.account, receipt)
    reply[#reply + 1] = receipt
  end
  return c.tracked_cost, holds.current + holds.previous, holds.paused_until > 0
end

local function replace_hold(c, holds, amount)
  remove_hold(holds, c.receipt)
  holds.current = min(holds.current + amount, MAX_HELD)
  changed[c.receipt_key] = amount > 0 and pack(RECEIPT, holds.epoch, amount) or ''
  expiries[c.receipt_key] = (holds.epoch + 2) * HOLD_EPOCH
end

-- For a charge that is admitted: records its payment, and changes the holds.
local function keep_tracking(c)
  if c.step == 'pay' and c.account and c.tracked_cost > 0 then
    local expires = now + c.account.lifetime
    changed[c.account_key] = pack(RECEIPT, c.account.total, expires)
    expiries[c.account_key] = expires
  end
  local holds = read_holds(c.stored_holds)
  local before = pack_holds(holds)
  if c.pause then
    holds.paused_until = max(holds.paused_until, now + c.pause)
  elseif c.has_hold then
    replace_hold(c, holds, c.step == 'hold' and c.tracked_cost or 0)
  end
  local after = pack_holds(holds)
  if after ~= before then
    changed[c.holds_key] = after
    expiries[c.holds_key] = max((holds.epoch + 2) * HOLD_EPOCH, holds.paused_until)
  end
end
