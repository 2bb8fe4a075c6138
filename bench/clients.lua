-- For wrk: many clients in turn, and a last line that a program can read.
-- Its argument is the number of clients. With 0, there is no end of new ones.

local clients, requests, turn = 0, {}, 0

function request_of(client)
  local address = string.format('10.%d.%d.%d', math.floor(client / 65536) % 256, math.floor(client / 256) % 256, client % 256)
  return wrk.format('GET', nil, { ['X-Forwarded-For'] = address, ['User-Agent'] = 'wrk/4' })
end

function init(arguments)
  clients = tonumber(arguments[1])
  for client = 0, clients - 1 do
    requests[client] = request_of(client)
  end
end

function request()
  turn = turn + 1
  return clients > 0 and requests[turn % clients] or request_of(turn)
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  print(summary.requests, summary.duration, failed, errors.status, latency:percentile(50), latency:percentile(99))
end
