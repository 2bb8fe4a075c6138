-- At `stamp`, `used` tokens are missing and `extra / period` of the next one has come back.

local function refilled_at(limit, usage, tokens)
  local whole, rest = multiply_divide(tokens, limit.period, limit.amount)
  return usage.stamp + whole + ceil((rest - usage.extra) / limit.amount)
end

function token_bucket.age(limit, live)
  local stamp = max(now, live.stamp)
  if live.used > 0 then
    local tokens, part = multiply_divide(stamp - live.stamp, limit.amount, limit.period)
    part = part + live.extra
    if part >= limit.period then
      tokens, part = tokens + 1, part - limit.period
    end
    local used = live.used - tokens
    if used > 0 then
      return { used = used, extra = part, stamp = stamp, expires = live.expires, load = used }
    end
  end
  return { used = 0, extra = 0, stamp = stamp, expires = 0, load = 0 }
end

function token_bucket.charge(limit, usage, cost)
  usage.used = usage.used + cost
  usage.expires = refilled_at(limit, usage, usage.used)
end

function token_bucket.fits_at(limit, usage, cost)
  return min(refilled_at(limit, usage, usage.used + cost - limit.capacity), usage.expires)
end

function token_bucket.refund(limit, usage, cost, at)
  local tokens, part = multiply_divide(max(usage.stamp - at, 0), limit.amount, limit.period)
  if tokens >= cost or usage.used == 0 then
    return
  end
  local used, extra = usage.used - cost + tokens, usage.extra - part
  if extra < 0 then
    used, extra = used + 1, extra + limit.period
  end
  if used > 0 then
    usage.used, usage.extra = used, extra
    usage.expires = min(refilled_at(limit, usage, used), usage.expires)
  else
    usage.used, usage.extra, usage.expires = 0, 0, 0
  end
end
